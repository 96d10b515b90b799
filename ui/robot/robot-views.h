/* What the window has only for robots. */
#pragma once

#include "view.h"

/* dataset-page.c: for the table in modality-pages.c. */
char *graft_robot_describe_run(const GraftDraft *draft);
gboolean graft_robot_export(const char *lora, const char *folder, GError **error);

/* action-chart.c: the actions of the rollout that the thumbnail @video shows. It is hidden for a
 * sample that has none. */
GtkWidget *graft_action_chart_new(GtkWidget *video);
void graft_action_chart_show(GtkWidget *chart, const char *sample);
