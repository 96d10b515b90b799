/* What instructions are, and the state on which they act: a whole warp at a time. */
#pragma once

#include "device/memory.h"
#include "ptx/ptx.h"

#define SIM_LANES 32
#define SIM_ALL_LANES 0xffffffffU
#define SIM_MAX_OPERANDS 14

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares its argument
#define FOR_LANES(lane) for (int lane = 0; lane < SIM_LANES; lane++)

/* Where each state space lies among generic addresses. No host address looks like these. */
#define SIM_WINDOW(space) ((guint64) (space) << 56)

/* Shared addresses. The gaps make a null pointer and an overrun of the static part stand out. */
#define SIM_STATIC_SHARED 0x400
#define SIM_DYNAMIC_SHARED 0x10000
#define SIM_SHARED_END 0x50000

typedef enum { SIM_GLOBAL, SIM_SHARED, SIM_LOCAL, SIM_PARAM, SIM_GENERIC } SimSpace;

/* 32 bits of a register in every lane. A 64-bit register is two planes, the low one first. A
 * predicate is all ones or zero. The upper half of a 16-bit register means nothing. */
typedef guint32 SimPlane[SIM_LANES];

typedef enum {
  SIM_PLAIN,   /* writes every lane of its result, active or not */
  SIM_MASKED,  /* minds the active lanes itself */
  SIM_MEMBERS, /* waits for the lanes that its last operand names */
  SIM_ALIGNED, /* waits for the whole warp */
  SIM_BARRIER, /* waits for the whole block */
  SIM_BRANCH,
  SIM_EXIT,
} SimFlow;

typedef struct SimWarp SimWarp;
typedef struct SimInstruction SimInstruction;
typedef void SimHandler(SimWarp *warp, SimInstruction *instruction, guint32 active);

/* A family of opcodes. */
typedef struct SimForm SimForm;
struct SimForm {
  const char *pattern; /* a regular expression that starts with the literal name */
  int since;           /* the first target that has it */
  SimFlow flow;
  SimHandler *run;
  SimForm *next;
  GRegex *regex;
};

/* One spelling of an opcode, with what its modifiers say. */
typedef struct {
  const SimForm *form;
  SimSpace space;
  int rounding;    /* for fesetround(), or -1 */
  int size, count; /* the bytes of the last type, and the number after .v or .x */
  gboolean is_signed, transposed;
} SimOpcode;

struct SimInstruction {
  SimHandler *run;
  const SimOpcode *opcode;
  gint32 operand[SIM_MAX_OPERANDS]; /* planes; braces are flattened, and constants are negative */
  gint32 guard, second_result;      /* planes, or zero */
  guint16 wide, predicates;         /* a bit for each operand */
  guint8 operands, flow;
  guint8 negated, simple, joins;
  gint32 offset[2];                /* of its addresses */
  guint32 target;                  /* of a branch, or the number of a special register */
  guint32 rank;                    /* of two groups of lanes, that with the lower rank runs first */
  const SimAllocation *allocation; /* the last that it touched */
  const char *text;
};

typedef struct {
  const SimLaunch *launch;
  guint8 *parameters;
  SimFootprint *footprint;
  SimKernelCounters *counters;
  gboolean sabotaged;
  guint index[3];
} SimBlock;

/* Lanes that are at the same instruction. */
typedef struct {
  guint32 at, lanes;
  gboolean waiting;
} SimGroup;

struct SimWarp {
  SimPlane *planes;
  guint8 *local;
  const SimBlock *block;
  guint first_thread;
  guint32 present, live;
  int group_count;
  SimGroup groups[SIM_LANES + 1];
  SimPlane commits; /* how many groups of cp.async each lane has committed */
  GArray *copies;   /* those still in flight */
};

#define SIM_OPERAND(n) (warp->planes[instruction->operand[n]])

/* Adds a row to the table of instructions. */
#define SIM_FORM(pattern, since, flow, run) SIM_FORM_AT(__COUNTER__, pattern, since, flow, run)
#define SIM_FORM_AT(n, pattern_, since_, flow_, run_)                  \
  static SimForm G_PASTE(form_, n);                                    \
  __attribute__((constructor)) static void G_PASTE(add_form_, n)(void) \
  {                                                                    \
    sim_form_add(&G_PASTE(form_, n));                                  \
  }                                                                    \
  static SimForm G_PASTE(form_, n) = {                                 \
    .pattern = (pattern_), .since = (since_), .flow = (flow_), .run = (run_)}

void sim_form_add(SimForm *form);

/* NULL if no form matches. */
const SimOpcode *sim_opcode_get(const char *spelling);

/* The number of a register such as %tid.x, or -1. */
int sim_special_register(const char *name);

/* Sets the ranks and joins of a kernel's instructions. */
void sim_order_code(GArray *code);

G_NORETURN void sim_fault_in_text(const SimKernel *kernel, const char *text, const char *kind,
                                  const char *detail);
G_NORETURN void sim_fault_in_lane(const SimWarp *warp, const SimInstruction *instruction, int lane,
                                  const char *kind, const char *format, ...) G_GNUC_PRINTF(5, 6);

/* From a table, which is cheaper than a shift in a vectorised loop. */
static inline guint32
sim_lane_bit(int lane)
{
#define FOUR_BITS(n) 1U << (n), 2U << (n), 4U << (n), 8U << (n)
  static const SimPlane bits = {FOUR_BITS(0),  FOUR_BITS(4),  FOUR_BITS(8),  FOUR_BITS(12),
                                FOUR_BITS(16), FOUR_BITS(20), FOUR_BITS(24), FOUR_BITS(28)};
#undef FOUR_BITS

  return bits[lane];
}

static inline int
sim_first_lane(guint32 lanes)
{
  return __builtin_ctz(lanes);
}

static inline guint32
sim_true_lanes(const SimPlane predicate)
{
  guint32 lanes = 0;

  FOR_LANES (lane)
    lanes |= predicate[lane] & sim_lane_bit(lane);
  return lanes;
}

static inline void
sim_plane_fill(SimPlane to, guint32 value, guint32 active)
{
  if (active == SIM_ALL_LANES) {
    FOR_LANES (lane)
      to[lane] = value;
    return;
  }
  FOR_LANES (lane)
    to[lane] ^= (to[lane] ^ value) & -(guint32) ((active & sim_lane_bit(lane)) != 0);
}

static inline void
sim_plane_write(guint32 *restrict to, const guint32 *restrict from, guint32 active)
{
  FOR_LANES (lane)
    to[lane] ^= (to[lane] ^ from[lane]) & -(guint32) ((active & sim_lane_bit(lane)) != 0);
}
