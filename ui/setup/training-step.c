#include "setup/steps.h"

struct _GraftTrainingStep {
  GraftView view;
  GtkWidget *sections;
};

GRAFT_DEFINE_VIEW(GraftTrainingStep, graft_training_step, TRAINING_STEP)

static void
refresh(GraftTrainingStep *self)
{
  graft_option_list_set_keys(self->sections,
                             graft_modality_pages(self->view.draft->modality)->training_keys);
}

static void
graft_training_step_class_init(GraftTrainingStepClass *class)
{
  GRAFT_SET_TEMPLATE("setup/training-step.ui", NULL, refresh, NULL);
  GRAFT_BIND_CHILDREN(GraftTrainingStep, sections);
}
