/* A plan says in what order a graph's work is done, and where each buffer lies meanwhile. It only
 * places, copies and repeats, so no choice made here can change a result. */
#pragma once

#include "graph/backend.h"

typedef enum {
  GRAFT_UPLOAD, /* the caller's data for out[0] */
  GRAFT_COMPUTE,
  GRAFT_DOWNLOAD, /* in[0] to the caller */
} GraftAction;

/* Stands for an operand that is absent, frozen or banked. */
#define GRAFT_NO_BUFFER (-1)

/* One stay of a tensor in the arena. A recomputed tensor has two. */
typedef struct {
  const GraftTensor *tensor; /* NULL for scratch */
  gsize offset, size;
} GraftBuffer;

typedef struct {
  GraftAction action;
  const GraftNode *node; /* when computing */
  int in[GRAFT_MAX_INPUTS], out[GRAFT_MAX_OUTPUTS], scratch;
} GraftInstruction;

typedef struct {
  GraftGraph *graph;
  GArray *instructions;
  GArray *buffers;
  gsize arena_size;
} GraftPlan;

typedef struct {
  gboolean recompute; /* keep only what passes between blocks */
} GraftPlanSettings;

/* Takes @graph, also on failure. The plan that it returns has been verified. */
GraftPlan *graft_plan_new(GraftGraph *graph, const GraftBackend *backend,
                          GraftPlanSettings settings, GError **error);
void graft_plan_free(GraftPlan *plan);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftPlan, graft_plan_free)

/* The three stages of graft_plan_new(). */
void graft_plan_schedule(GraftPlan *plan, const GraftBackend *backend, GraftPlanSettings settings);
void graft_plan_lay_out(GraftPlan *plan);
gboolean graft_plan_verify(const GraftPlan *plan, const GraftBackend *backend, GError **error);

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
