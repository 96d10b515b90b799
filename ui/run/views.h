/* The ways of looking at a run. Each follows the run's "changed" by itself. GraftRunPage holds
 * all of the others, and the actions "run.*". */
#pragma once

#include "modality-pages.h"
#include "view.h"

typedef struct GraftSampleView GraftSampleView;

/* status.c */
char *graft_run_describe(const GraftRun *run); /* in a few words */

/* run-settings.c */
void graft_run_settings_show(GtkWidget *parent, GraftQueue *queue, GraftRun *run);

/* comparison.c: the samples of @runs side by side, and the settings in which they differ. */
void graft_comparison_show(GtkWidget *parent, GraftQueue *queue, GPtrArray *runs);

/* locator.c: asks where a file or folder of the run has gone, and is hidden while none has. */
gboolean graft_locator_explains(GtkWidget *locator, const char *error);

/* chart.c */
GtkWidget *graft_chart_new(GraftRun *run);
void graft_chart_overlay(GtkWidget *chart, GraftRun *other, gboolean shown);
gboolean graft_chart_overlays(GtkWidget *chart, GraftRun *other);

/* gallery.c: the samples, as a grid of prompts by steps. */
char *graft_step_title(int step);

/* viewer.c: the samples of one prompt, large, starting at @step. */
void graft_viewer_show(GtkWidget *parent, GraftRun *run, const char *prompt, int step);

/* result.c: choosing a checkpoint, trying it and taking it away. */
void graft_result_view_select_best(GtkWidget *view);

/* sample-panel.c: generates samples with the LoRA that was last set, if any. */
void graft_sample_panel_set_lora(GtkWidget *sample_panel, const char *path, int step);

/* sample-view.c: what there is to see of a checkpoint at a strength. That is the newest sample that
 * was asked for, or else the run's own samples. */
typedef struct {
  int step;
  double strength;
} GraftSampleSetting;

void graft_sample_view_select(GraftSampleView *self, GraftSampleSetting setting);
/* One that @is_preview lasts until the next call. A NULL @image only ends it. */
void graft_sample_view_add(GraftSampleView *self, GraftSampleSetting setting, GraftImage *image,
                           const char *caption, gboolean is_preview);
/* For another image to edit: nothing so far, the samples included, was generated from that. */
void graft_sample_view_clear(GraftSampleView *self);

/* export.c: each copies the file at @lora, and says how that went. */
void graft_export(GtkWidget *parent, const GraftModalityPages *pages, const char *lora,
                  const char *name);
void graft_export_to_comfyui(GtkWidget *parent, const char *lora, const char *name);
