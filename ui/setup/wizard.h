/* Setting up a run, in six steps that can be visited in any order. */
#pragma once

#include "view.h"

typedef struct GraftWizard GraftWizard;
#define GRAFT_WIZARD(widget) GRAFT_CAST(GraftWizard, widget)

/* @options and @preset, the file that they came from, may be NULL. With options it opens on its
 * last step. It emits "started" with the run that it has queued. */
GtkWidget *graft_wizard_new(GraftQueue *queue, const GraftOptions *options, const char *preset);

GraftDraft *graft_wizard_draft(GraftWizard *wizard);
void graft_wizard_use_model(GraftWizard *wizard, const char *folder);
void graft_wizard_use_images(GraftWizard *wizard, const char *folder);
void graft_wizard_save_as(GraftWizard *wizard, const char *path);
