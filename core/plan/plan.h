/* A plan says in what order a graph's work is done, and where each buffer lies meanwhile. It only
 * places, copies and repeats, so no choice made here can change a result. */
#pragma once

#include "graph/backend.h"

typedef enum {
  GRAFT_UPLOAD, /* the caller's data to the target */
  GRAFT_COMPUTE,
  GRAFT_DOWNLOAD,     /* the source to the caller */
  GRAFT_FETCH,        /* a frozen weight, as it is stored, to the target */
  GRAFT_UNPACK,       /* the source, or a resident weight, to the target in its working type */
  GRAFT_OFFLOAD,      /* the source to its stash on the host */
  GRAFT_RESTORE,      /* from that stash to the target */
  GRAFT_RECORD_EVENT, /* names this point of its stream */
  GRAFT_WAIT_EVENT,   /* its stream waits for that event; until then, the source stays in use */
} GraftAction;

/* Stands for an operand that is absent, in the parameter buffer, or a resident weight. */
#define GRAFT_NO_BUFFER (-1)

/* Pinning fails on some systems above 2 GiB at a time, so pinned memory comes in chunks. */
#define GRAFT_PIN_CHUNK ((gsize) 1 << 30)

/* One lifetime of a tensor in the arena. A recomputed tensor has two. Parts share their base's. */
typedef struct {
  const GraftTensor *tensor; /* NULL for scratch */
  gsize offset, size;
  gboolean packed; /* a weight that must be unpacked before use */
} GraftBuffer;

typedef struct {
  GraftAction action;
  GraftStream stream;
  const GraftNode *node; /* when computing */
  union {
    struct {
      int in[GRAFT_MAX_INPUTS], out[GRAFT_MAX_OUTPUTS], scratch;
    };
    struct {
      int source, unused[GRAFT_MAX_INPUTS - 1], target; /* of a copy */
    };
    int buffers[GRAFT_N_OPERANDS + 1]; /* as graft_node_operand() numbers them, then the scratch */
  };
  int index; /* of its event, or of its stash */
} GraftInstruction;

/* Frozen weights that are resident on the device or pinned on the host, end to end. */
typedef struct {
  GPtrArray *buffers;      /* GraftBuffer, in order */
  GHashTable *by_identity; /* the same */
  gsize size;
} GraftWeightSet;

typedef struct {
  GraftGraph *graph;
  GArray *instructions;
  GArray *buffers;
  GArray *stashes;   /* GraftBuffer, on the host; none crosses from one chunk to the next */
  GPtrArray *asides; /* owns the tensors and nodes with which parts are set aside */
  gsize arena_size, stash_size;
  int n_events;
  const GraftWeightSet *weight_sets[2]; /* once bound: its resident weights */
} GraftPlan;

#define GRAFT_ALL_BLOCKS G_MAXUINT

typedef struct {
  guint recomputed_blocks;      /* of the first so many, only what passes between them is kept */
  gboolean offload_activations; /* what is kept for the backward pass waits on the host */
  guint kept_attentions; /* of the first so many blocks, what attention gave is not recomputed */
  /* Of the first so many, the elementwise results are dropped, even from a base that is needed. */
  guint elementwise_blocks;
} GraftPlanSettings;

/* Takes @graph, also on failure. The plan that it returns has been verified, but has yet to be told
 * where the weights are. */
GraftPlan *graft_plan_new(GraftGraph *graph, const GraftBackend *backend,
                          GraftPlanSettings settings, GError **error);

/* The same quickly, to weigh settings: buffers have no places, and the arena's size is
 * estimated. */
GraftPlan *graft_plan_estimate(GraftGraph *graph, const GraftBackend *backend,
                               GraftPlanSettings settings);

void graft_plan_free(GraftPlan *plan);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftPlan, graft_plan_free)

/* Of the weights that it reads, and of the RAM that it takes itself while it can run. */
guint64 graft_plan_frozen_bytes(const GraftPlan *plan);
guint64 graft_plan_bookkeeping_bytes(const GraftPlan *plan);

/* The stages of graft_plan_new(). */
void graft_plan_schedule(GraftPlan *plan, const GraftBackend *backend, GraftPlanSettings settings);
void graft_plan_offload_activations(GraftPlan *plan);
void graft_plan_lay_out(GraftPlan *plan);
gsize graft_plan_peak(const GraftPlan *plan); /* what no layout can go below */
gboolean graft_plan_verify(const GraftPlan *plan, const GraftBackend *backend, GError **error);

/* weight-offload.c: a copy of @plan that fetches the weights that neither set has through a ring of
 * @ring_size bytes, and unpacks those that need it. If @area_size is not 0, operations take turns
 * at two areas of that size, and a resident weight is unpacked while the operation before runs. All
 * of these are added to its arena. */
GraftPlan *graft_plan_offload_weights(const GraftPlan *plan, const GraftBackend *backend,
                                      const GraftWeightSet *one, const GraftWeightSet *other,
                                      gsize ring_size, gsize area_size);

/* For the stages. */
GraftPlan *graft_plan_blank(GraftGraph *graph);
GraftInstruction graft_instruction_blank(GraftAction action, GraftStream stream);
int graft_plan_add_buffer(GraftPlan *plan, GraftBuffer buffer);
int graft_plan_record_event(GraftPlan *plan, GraftStream stream);
void graft_plan_wait_event(GraftPlan *plan, GraftStream stream, int event, int in_use);

static inline GraftInstruction *
graft_plan_instruction(const GraftPlan *plan, guint index)
{
  return &g_array_index(plan->instructions, GraftInstruction, index);
}

static inline GraftBuffer *
graft_plan_buffer(const GraftPlan *plan, int index)
{
  return &g_array_index(plan->buffers, GraftBuffer, index);
}

static inline gboolean
graft_lives_in_arena(const GraftTensor *tensor)
{
  return tensor != NULL &&
         (tensor->role == GRAFT_ROLE_COMPUTED || tensor->role == GRAFT_ROLE_INPUT);
}

static inline gboolean
graft_is_frozen(const GraftTensor *tensor)
{
  return tensor != NULL && tensor->role == GRAFT_ROLE_FROZEN;
}

/* A text encoder that is trained in fp16 also runs alone in fp32, and is resident in each type. */
static inline const void *
graft_weight_key(const GraftTensor *weight)
{
  return (const char *) weight->identity + (graft_working_type(weight) == GRAFT_F32 ? 0 : 2);
}

static inline const GraftBuffer *
graft_weight_set_find(const GraftWeightSet *set, const GraftTensor *weight)
{
  return g_hash_table_lookup(set->by_identity, graft_weight_key(weight));
}

static inline const GraftBuffer *
graft_plan_find_resident(const GraftPlan *plan, const GraftTensor *weight)
{
  const GraftBuffer *resident = graft_weight_set_find(plan->weight_sets[0], weight);
  return resident != NULL ? resident : graft_weight_set_find(plan->weight_sets[1], weight);
}
