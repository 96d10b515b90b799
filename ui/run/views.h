/* The ways of looking at a run. Each follows the run's "changed" by itself. GraftRunPage holds
 * all of the others, and the actions "run.*". */
#pragma once

#include "job/bench.h"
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

/* likeness-bar.c: the first is 0 if there is none, and the second hides a label without scores. */
int graft_recommended_step(const GraftRun *run);
void graft_label_show_likeness(GtkWidget *label, const GraftRun *run, int step);

/* chart.c */
GtkWidget *graft_chart_new(GraftRun *run);
void graft_chart_overlay(GtkWidget *chart, GraftRun *other, gboolean shown);
gboolean graft_chart_overlays(GtkWidget *chart, GraftRun *other);

/* gallery.c: the samples, as a grid of prompts by steps. */
char *graft_step_title(int step);
guint64 graft_samples_revision(const GraftRun *run); /* changes with its samples and stars */

/* viewer.c: the samples of one prompt, large, starting at @step. */
void graft_viewer_show(GtkWidget *parent, GraftRun *run, const char *prompt, int step);

/* result.c: choosing a checkpoint, trying it and taking it away. */
void graft_result_view_select_best(GtkWidget *view);

/* sample-panel.c: the test bench, for the checkpoint of @step. That is 0 for the base model. */
void graft_sample_panel_set_step(GtkWidget *sample_panel, int step);

/* sample-view.c: what there is to see of a checkpoint at a strength. That is the newest sample that
 * was asked for, or else the run's own samples. */
typedef struct {
  int step;
  double strength;
} GraftSampleSetting;

void graft_sample_view_select(GraftSampleView *self, GraftSampleSetting setting);
void graft_sample_view_set_bench(GraftSampleView *self, GraftBench *bench);
void graft_sample_view_add(GraftSampleView *self, GraftBenchImage *image);
gboolean graft_sample_view_is_empty(const GraftSampleView *self);
/* For another image to edit: nothing so far, the samples included, was generated from that. */
void graft_sample_view_clear(GraftSampleView *self);

/* grid-view.c: it activates "sample.plan" when its settings change. Reading puts those into the
 * @options of graft_grid_new(). The grid that it is shown may be NULL. */
void graft_grid_view_set_bench(GtkWidget *view, GraftBench *bench);
gboolean graft_grid_view_varies(GtkWidget *view, GraftAxis axis);
gboolean graft_grid_view_read(GtkWidget *view, GraftOptions *options, GError **error);
void graft_grid_view_show(GtkWidget *view, GraftGrid *taken);

/* history-view.c */
void graft_history_view_set_bench(GtkWidget *view, GraftBench *bench);

/* bench-image.c: @image may be NULL. */
char *graft_bench_caption(const GraftRun *run, const GraftBenchRecord *record);
void graft_bench_show_image(GtkWidget *thumbnail, const GraftRun *run,
                            const GraftBenchImage *image);
void graft_bench_viewer_show(GraftView *parent, const GraftBenchRecord *record,
                             const char *caption);

/* image-actions.c: the buttons that star, copy and save an image. Each @path may be NULL. */
void graft_image_actions_set_path(GtkWidget *actions, const char *path);
void graft_show_star(GtkWidget *thumbnail, const GraftRun *run, const char *path);
void graft_star_button_show(GtkWidget *button, gboolean is_on, const char *tooltip);

/* export.c: each is for @lora, the checkpoint after @step. The first asks how, and the second takes
 * the precision that was last chosen there. */
void graft_export(GtkWidget *parent, const GraftRun *run, int step, const char *lora);
void graft_export_to_comfyui(GtkWidget *parent, const GraftRun *run, int step, const char *lora);
