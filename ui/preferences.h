#pragma once

#include "view.h"

void graft_show_preferences(GtkWidget *parent);

/* In which a new project gets its run folder. */
char *graft_runs_folder(void);

/* A GraftChosen for an installation of ComfyUI or a web UI. It has no use for @owner. */
void graft_add_model_folder(gpointer owner, const char *folder);
