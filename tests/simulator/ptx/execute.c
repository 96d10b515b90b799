/* Runs a launch: its blocks one at a time, and each block's warps in turn from barrier to barrier.
 * Lanes that branch apart form groups, which join when they reach the same instruction. The group
 * that is furthest behind runs first, so they join as early as they can. */
#include "ptx/shared.h"

#include <fenv.h>

#define MAX_WARPS 32

static const char *const specials[] = {
  "%tid.x",   "%tid.y",   "%tid.z",    "%ntid.x",   "%ntid.y",   "%ntid.z", "%ctaid.x",
  "%ctaid.y", "%ctaid.z", "%nctaid.x", "%nctaid.y", "%nctaid.z", "%laneid",
};

/* Of the launch that is running. */
static SimBlock running;
static guint32 thread_index[3][MAX_WARPS * SIM_LANES];

int
sim_special_register(const char *name)
{
  for (int i = 0; name[0] == '%' && strchr("tncl", name[1]) && i < (int) G_N_ELEMENTS(specials);
       i++)
    if (g_str_equal(name, specials[i]))
      return i;
  return -1;
}

static void
read_special(SimWarp *warp, SimInstruction *instruction, guint32 active)
{
  const SimLaunch *launch = warp->block->launch;
  const guint *uniform[] = {NULL, launch->block, warp->block->index, launch->grid, NULL};
  guint family = instruction->target / 3, axis = instruction->target % 3;
  guint32 *result = SIM_OPERAND(0), value = uniform[family] ? uniform[family][axis] : 0;

  if (family == 0)
    memcpy(result, &thread_index[axis][warp->first_thread], sizeof(SimPlane));
  else
    FOR_LANES (lane)
      result[lane] = uniform[family] ? value : (guint32) lane;
}

static void
trap(SimWarp *warp, SimInstruction *instruction, guint32 active)
{
  sim_fault_in_lane(warp, instruction, sim_first_lane(active), "trap", "the kernel gave up");
}

SIM_FORM("special", 0, SIM_PLAIN, read_special);
SIM_FORM("trap", 0, SIM_MASKED, trap);
SIM_FORM("bra(.uni)?", 0, SIM_BRANCH, NULL);
SIM_FORM("ret", 0, SIM_EXIT, NULL);
SIM_FORM("exit", 0, SIM_EXIT, NULL);
SIM_FORM("bar(rier)?(.cta)?.sync(.aligned)?", 0, SIM_BARRIER, NULL);
SIM_FORM("bar(rier)?(.cta)?.red.or(.aligned)?.pred", 0, SIM_BARRIER, NULL);

/* Ranks in reverse postorder. Taking the later successor first puts a loop before its exit. */
void
sim_order_code(GArray *instructions)
{
  SimInstruction *code = &g_array_index(instructions, SimInstruction, 0);
  g_autofree guint8 *seen = g_new0(guint8, instructions->len + 1);
  g_autofree guint *path = g_new0(guint, instructions->len);
  guint depth = 1, rank = instructions->len;

  while (depth > 0) {
    guint at = path[depth - 1];
    gboolean falls = code[at].guard || (code[at].flow != SIM_BRANCH && code[at].flow != SIM_EXIT);
    guint after = falls ? at + 1 : at, jump = code[at].flow == SIM_BRANCH ? code[at].target : at;
    guint later = MAX(after, jump), earlier = MIN(after, jump);

    seen[at] = TRUE;
    code[jump].joins |= code[at].flow == SIM_BRANCH;
    if (!seen[later] || !seen[earlier])
      path[depth++] = seen[later] ? earlier : later;
    else
      code[path[--depth]].rank = rank--;
  }
}

static void
add_group(SimWarp *warp, guint32 at, guint32 lanes, gboolean waiting)
{
  if (lanes == 0)
    return;
  for (SimGroup *group = warp->groups; group < warp->groups + warp->group_count; group++) {
    if (group->at == at) {
      *group = (SimGroup){at, group->lanes | lanes, FALSE};
      return;
    }
  }
  warp->groups[warp->group_count++] = (SimGroup){at, lanes, waiting};
}

static void
run_plain(SimWarp *warp, SimInstruction *instruction, guint32 active)
{
  SimPlane *result = &SIM_OPERAND(0), before[2];
  int rounding = instruction->opcode->rounding;

  memcpy(before, result, sizeof before);
  if (rounding >= 0)
    fesetround(rounding);
  instruction->run(warp, instruction, active);
  if (rounding >= 0)
    fesetround(FE_TONEAREST);
  for (int plane = 0; active != SIM_ALL_LANES && plane <= (instruction->wide & 1); plane++)
    sim_plane_write(result[plane], before[plane], ~active);
}

/* The lanes that must be at @instruction before it runs. */
static guint32
awaited_lanes(const SimWarp *warp, const SimInstruction *instruction, guint32 active)
{
  guint32 members = 0, strangers = 0;

  if (instruction->flow != SIM_MEMBERS)
    return instruction->flow == SIM_ALIGNED ? SIM_ALL_LANES : warp->present;

  const guint32 *masks = SIM_OPERAND(instruction->operands - 1);
  FOR_LANES (lane) {
    members |= masks[lane] & -(active >> lane & 1);
    strangers |= ~masks[lane] & active & sim_lane_bit(lane);
  }
  if (strangers)
    sim_fault_in_lane(warp, instruction, sim_first_lane(strangers), "missing lanes",
                      "it is not in its own mask");
  return members & warp->live;
}

/* Runs @lanes until they split, wait, end, or might meet another group. */
static void
run_group(SimWarp *warp, SimInstruction *code, guint32 at, guint32 lanes)
{
  gboolean alone = warp->group_count == 0;

  do {
    SimInstruction *instruction = &code[at++];
    guint32 active = lanes;

    if (instruction->simple && lanes == SIM_ALL_LANES) {
      instruction->run(warp, instruction, lanes);
      continue;
    }
    if (instruction->guard)
      active &= sim_true_lanes(warp->planes[instruction->guard]) ^ -(guint32) instruction->negated;
    if (active == 0)
      continue;

    if (instruction->flow == SIM_PLAIN) {
      run_plain(warp, instruction, active);
    } else if (instruction->flow == SIM_BRANCH && active == lanes) {
      at = instruction->target;
    } else if (instruction->flow == SIM_BRANCH) {
      add_group(warp, instruction->target, active, FALSE);
      lanes &= ~active;
      break;
    } else if (instruction->flow == SIM_EXIT) {
      warp->live &= ~active;
      lanes &= ~active;
      /* Some may have been waiting for these. */
      for (int i = 0; i < warp->group_count; i++)
        warp->groups[i].waiting = FALSE;
      break;
    } else if (instruction->flow == SIM_MASKED ||
               (instruction->flow != SIM_BARRIER &&
                (awaited_lanes(warp, instruction, active) & ~active) == 0)) {
      instruction->run(warp, instruction, active);
    } else {
      add_group(warp, at - 1, active, TRUE);
      lanes &= ~active;
      break;
    }
  } while (alone || !(code[at].joins || code[at].flow >= SIM_MEMBERS));
  add_group(warp, at, lanes, FALSE);
}

/* Returns the barrier at which @warp stops, or NULL when it has ended. */
static const SimInstruction *
run_warp(SimWarp *warp, SimInstruction *code)
{
  sim_shared_switch_warp();
  for (;;) {
    SimGroup *next = NULL;

    for (SimGroup *group = warp->groups; group < warp->groups + warp->group_count; group++)
      if (!group->waiting && (!next || code[group->at].rank < code[next->at].rank))
        next = group;
    if (!next)
      break;

    SimGroup chosen = *next;
    *next = warp->groups[--warp->group_count];
    run_group(warp, code, chosen.at, chosen.lanes);
  }
  if (warp->group_count == 0) {
    sim_shared_land(warp, SIM_ALL_LANES, -1);
    return NULL;
  }

  const SimInstruction *instruction = &code[warp->groups[0].at];
  guint32 here = warp->groups[0].lanes, absent = awaited_lanes(warp, instruction, here) & ~here;
  if (absent)
    sim_fault_in_lane(warp, instruction, sim_first_lane(here),
                      instruction->flow == SIM_BARRIER ? "divergent barrier" : "missing lanes",
                      "lanes %#010x never arrive", absent);
  return instruction;
}

static void
release_barrier(SimWarp *warps, guint count, const SimInstruction *instruction)
{
  gboolean reduces = instruction->predicates & 1;
  guint32 any = 0;

  for (SimWarp *warp = warps; warp < warps + count; warp++) {
    if (instruction->operands != (reduces ? 3 : 1))
      sim_fault_in_lane(warp, instruction, 0, "unknown instruction", "a barrier for some threads");
    if (reduces && warp->live)
      any |= sim_true_lanes(SIM_OPERAND(2)) & warp->live;
  }
  for (SimWarp *warp = warps; warp < warps + count; warp++) {
    if (reduces && warp->live)
      memset(SIM_OPERAND(0), any ? 0xff : 0, sizeof(SimPlane));
    warp->groups[0].at++;
    warp->groups[0].waiting = FALSE;
  }
  sim_shared_pass_barrier();
}

/* The registers and local memory of warps. */
typedef struct {
  SimPlane *planes;
  gsize planes_each;
  guint prepared;
} Frames;

static void
start_warp(SimWarp *warp, const SimBlock *block, guint first_thread, Frames *frames, guint frame)
{
  const SimLaunch *launch = block->launch;
  const SimKernel *kernel = launch->kernel;
  guint lanes = launch->block[0] * launch->block[1] * launch->block[2] - first_thread;

  warp->planes = frames->planes + frame * frames->planes_each + kernel->constants->len;
  warp->local = (guint8 *) (warp->planes + kernel->planes);
  warp->block = block;
  warp->first_thread = first_thread;
  warp->present = warp->live = lanes >= SIM_LANES ? SIM_ALL_LANES : (1U << lanes) - 1;
  warp->group_count = 0;
  add_group(warp, 0, warp->present, FALSE);
  memset(warp->local, SIM_POISON, (gsize) SIM_LANES * kernel->local_size);

  for (guint i = 0; frame == frames->prepared && i < kernel->constants->len; i++)
    sim_plane_fill(*(warp->planes - 1 - i), g_array_index(kernel->constants, guint32, i),
                   SIM_ALL_LANES);
  frames->prepared = MAX(frames->prepared, frame + 1);
}

static void
run_block(const SimBlock *block, guint warp_count, Frames *frames)
{
  static SimWarp warps[MAX_WARPS];
  SimInstruction *code = &g_array_index(block->launch->kernel->code, SimInstruction, 0);

  sim_shared_begin_block(block->launch);
  for (gboolean starting = TRUE;; starting = FALSE) {
    const SimInstruction *barrier = NULL;
    guint waiting = 0;

    for (guint i = 0; i < warp_count; i++) {
      /* A warp that ends without a barrier leaves its frame, still in the cache, to the next. */
      if (starting)
        start_warp(&warps[i], block, i * SIM_LANES, frames, waiting);

      const SimInstruction *reached = warps[i].live ? run_warp(&warps[i], code) : NULL;
      if (reached && barrier && reached != barrier)
        sim_fault_in_lane(&warps[i], reached, 0, "divergent barrier",
                          "an earlier warp waits at another barrier");
      barrier = reached ? reached : barrier;
      waiting += reached != NULL;
    }
    if (!barrier)
      return;
    release_barrier(warps, warp_count, barrier);
  }
}

static SimPlane *
planes_for_launch(gsize count)
{
  static SimPlane *planes;
  static gsize capacity;

  if (count > capacity) {
    g_aligned_free(planes);
    planes = g_aligned_alloc0(count, sizeof(SimPlane), sizeof(SimPlane));
    capacity = count;
  }
  return planes;
}

void
sim_execute(const SimLaunch *launch, guint8 *parameters, SimFootprint *footprint)
{
  static gboolean backwards;
  const SimKernel *kernel = launch->kernel;
  const guint *grid = launch->grid, *size = launch->block;
  guint threads = 0, warps = (size[0] * size[1] * size[2] + SIM_LANES - 1) / SIM_LANES;
  guint64 blocks = (guint64) grid[0] * grid[1] * grid[2];
  /* Spare planes, since a 32-bit operand is sometimes read as the low half of a wider one. */
  Frames frames = {.planes_each =
                     kernel->constants->len + kernel->planes + kernel->local_size / 4 + 2};
  fenv_t environment;

  running = (SimBlock){launch, parameters, footprint, kernel->counters,
                       .sabotaged = sim_is_sabotaged(kernel->name)};
  frames.planes = planes_for_launch(warps * frames.planes_each);
  for (guint z = 0; z < size[2]; z++) {
    for (guint y = 0; y < size[1]; y++) {
      for (guint x = 0; x < size[0]; x++, threads++) {
        thread_index[0][threads] = x;
        thread_index[1][threads] = y;
        thread_index[2][threads] = z;
      }
    }
  }

  /* The caller may have told the CPU to flush subnormals. */
  fegetenv(&environment);
  fesetenv(FE_DFL_ENV);
  /* Races between blocks are not detected, but changing their order makes most of them show. */
  backwards = !backwards;
  for (guint64 i = 0; i < blocks; i++) {
    guint64 index = backwards ? blocks - 1 - i : i;

    running.index[0] = index % grid[0];
    running.index[1] = index / grid[0] % grid[1];
    running.index[2] = index / grid[0] / grid[1];
    run_block(&running, warps, &frames);
  }
  fesetenv(&environment);
}
