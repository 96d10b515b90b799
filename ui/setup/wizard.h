/* Setting up a run, in six steps that can be visited in any order. */
#pragma once

#include "view.h"

typedef struct GraftWizard GraftWizard;
#define GRAFT_WIZARD(widget) GRAFT_CAST(GraftWizard, widget)

/* @preset, the file that the draft came from, may be NULL. A draft of loaded options opens on the
 * last step. It emits "started" with the run to show next, or with NULL for the queue. */
GtkWidget *graft_wizard_new(GraftDraft *draft, const char *preset);

GraftDraft *graft_wizard_draft(GraftWizard *wizard);
void graft_wizard_use_model(GraftWizard *wizard, const char *folder);
void graft_wizard_use_images(GraftWizard *wizard, const char *folder);
void graft_wizard_save_as(GraftWizard *wizard, const char *path);
