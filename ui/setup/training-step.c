#include "setup/steps.h"

typedef struct {
  GraftView view;
  GtkWidget *sections;
} GraftTrainingStep;

static void
refresh(GraftTrainingStep *self)
{
  graft_option_list_set_keys(self->sections,
                             graft_modality_pages(self->view.draft->modality)->training_keys);
}

GRAFT_DEFINE_VIEW(GraftTrainingStep, "setup/training-step.ui", NULL, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftTrainingStep, sections);
}
