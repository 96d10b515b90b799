/* Recording the update of the masters, and laying out the optimizer's state for it. */
#pragma once

#include "graph/graph.h"
#include "graph/optimizers.h"

typedef struct {
  GraftOp op;
  const GraftOptimizerInfo *info;
  gboolean averages;
  gint64 elements; /* of the parameter buffer */
  GArray *tensors; /* GraftTrained */
  int slots;       /* of the state; 0 if each tensor has a run of its own */
  gint64 words;    /* of the state, each four bytes */
  gint64 tiles;
  float levels[2][GRAFT_LEVELS];
} GraftOptimizerLayout;

GraftOptimizerLayout *graft_optimizer_layout_new(GraftOptimizerKind kind, gboolean averages,
                                                 gint64 elements);
void graft_optimizer_layout_free(GraftOptimizerLayout *layout);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftOptimizerLayout, graft_optimizer_layout_free)

/* Adafactor takes the last two axes of @shape for its matrices. */
void graft_optimizer_layout_add(GraftOptimizerLayout *layout, gint64 offset, GraftShape shape);

/* The words of a tensor's own run. */
gint64 graft_optimizer_layout_run(const GraftOptimizerLayout *layout, const GraftTrained *tensor);

/* Words that a checkpoint holds: masters, state and average. */
static inline gint64
graft_optimizer_layout_saved(const GraftOptimizerLayout *layout)
{
  return layout->words + (layout->averages ? 2 : 1) * layout->elements;
}

/* The ports "settings", for a GraftUpdateSettings, and "tensors" and "levels", for those of the
 * layout. Each of the last two is NULL if the optimizer does without. */
typedef struct {
  GraftTensor *settings, *tensors, *levels;
} GraftUpdateInputs;

GraftUpdateInputs graft_update_inputs(GraftGraph *graph, const GraftOptimizerLayout *layout);

typedef struct {
  GraftTensor *norm;     /* of the gradients, before clipping */
  GraftTensor *estimate; /* Prodigy's d, or NULL */
} GraftUpdateResults;

GraftUpdateResults graft_op_update(GraftUpdateInputs inputs, const GraftOptimizerLayout *layout);
