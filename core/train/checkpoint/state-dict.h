/* The parameter buffer's part of a checkpoint: the master weights, the optimizer's state and the
 * EMA. Tensors are stored by layer, so the parameter buffer's layout is no part of the format. */
#pragma once

#include "runtime/pipeline.h"

typedef struct {
  char *name;
  const char *layer; /* that it belongs to, or the name again */
  GraftSlot slot;
  GraftShape shape;
  float *words;
} GraftStateEntry;

typedef struct {
  const GraftPipeline *pipeline;
  float *slots[GRAFT_N_SLOTS]; /* NULL for those that are not saved */
  GArray *entries;             /* in the file's order */
} GraftStateDict;

/* All zeros. */
GraftStateDict *graft_state_dict_new(const GraftPipeline *pipeline);
void graft_state_dict_free(GraftStateDict *state);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftStateDict, graft_state_dict_free)

/* From the parameter buffer. */
gboolean graft_state_dict_fetch(GraftStateDict *state, GError **error);

/* Refuses a @file of a run that trained other experts. */
gboolean graft_state_dict_check_experts(const GraftStateDict *state, const GraftSafetensors *file,
                                        GError **error);

/* From @file to the parameter buffer. An EMA that it lacks starts at the master weights. */
gboolean graft_state_dict_load(GraftStateDict *state, const GraftSafetensors *file, GError **error);
