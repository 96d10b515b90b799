/* What a LoRA may be meant to learn. Each goal has a built-in preset of its name. */
#pragma once

#include "job/modality.h"

typedef struct {
  const char *name, *icon, *title, *advice;
  const GraftModality *modality;
  GraftModelFlags capability; /* that it needs of a model, besides that of its modality */
  const char *no_dataset;     /* the problem while no folder is chosen */
  const char *unsuited;       /* the problem with a model that cannot learn it */
  const char *exclusive;      /* the problem of another goal with a model that only learns this */
} GraftGoal;

/* Its texts are not yet translated, and it ends with {0}. A new project has the first. */
extern const GraftGoal graft_goals[];

gboolean graft_goal_suits(const GraftGoal *goal, const GraftCatalogueEntry *entry);

const GraftGoal *graft_goal_find(const char *name);
const GraftGoal *graft_goal_of_modality(const GraftModality *modality); /* the first */
