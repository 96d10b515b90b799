/* The wizard's six steps. Each is a view of the draft, and holds no setting. */
#pragma once

#include "modality-pages.h"
#include "setup/option-row.h"

/* download-panel.c: offers a download while it is needed, and emits "ended" after each try. Its
 * texts are not yet translated. */
typedef struct {
  GraftJobWork work;
  gboolean (*is_needed)(const GraftDraft *draft);
  const char *heading, *hint, *action;
  const char *subject_key; /* of the option that says what is fetched, or NULL */
  const char *cleared_key; /* of an option that it makes needless, or NULL */
  const char *afterwards;  /* shown for the work that follows the download, or NULL */
} GraftDownload;

void graft_download_panel_offer(GtkWidget *panel, const GraftDownload *download);

/* model-list.c: looks again for what is on this computer. */
void graft_model_list_reload(GtkWidget *list);

/* recipe-list.c: the saved recipes join the radio buttons of @group. */
void graft_recipe_list_join(GtkWidget *list, GtkWidget *group);
void graft_recipe_ask_to_save(GraftView *view); /* of a draft */

/* sweep.c: has @wizard emit "started" once the runs are queued. */
void graft_sweep_show(GtkWidget *wizard, GraftDraft *draft);

/* Whether the model's step has a row for the option, which then shows the option's problem. */
gboolean graft_model_step_has_row(const char *key);
