/* The wizard's six pages. Each shows the draft, which the wizard keeps alive, and holds no setting.
 */
#pragma once

#include "setup/option-row.h"

GtkWidget *graft_goal_step_new(GraftDraft *draft);
GtkWidget *graft_model_step_new(GraftDraft *draft);
GtkWidget *graft_dataset_step_new(GraftDraft *draft);
GtkWidget *graft_training_step_new(GraftDraft *draft);
GtkWidget *graft_device_step_new(GraftDraft *draft);
GtkWidget *graft_review_step_new(GraftDraft *draft);

/* A page with a title and a sentence above @first and the widgets that follow, up to NULL. */
GtkWidget *graft_step_page(const char *title, const char *introduction, GtkWidget *first,
                           ...) G_GNUC_NULL_TERMINATED;

/* cublas-panel.c */
GtkWidget *graft_cublas_panel_new(GraftDraft *draft);

/* forecast-panel.c */
GtkWidget *graft_forecast_panel_new(GraftDraft *draft);

/* model-list.c: the recommended models, @between, and those that were found. It shows
 * GraftListings. */
GtkWidget *graft_model_list_new(GraftDraft *draft, GtkWidget *between);
void graft_model_list_show(GtkWidget *list, GPtrArray *listings);

/* variant-menu.c: shown only for a file whose shapes leave open which model it is. */
GtkWidget *graft_variant_menu_new(GraftDraft *draft);

/* hold-out-row.c. It hides itself where there are few images. */
GtkWidget *graft_hold_out_row_new(GraftDraft *draft);
