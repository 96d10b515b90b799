/* A summary of the run, and the offer to hold images out where there are enough of them. */
#include "setup/steps.h"

#include "banner.h"
#include "base/format.h"

/* Below this, "auto" holds out none. */
#define LEAST_IMAGES 20
#define MAX_NAMES 8

typedef struct {
  GraftView view;
  GtkWidget *summary, *warnings, *hold_out, *hold_out_row, *hold_out_switch, *sections;
} GraftReviewStep;

/* Of the images and videos that are trained on, those that are videos. */
static guint
count_trained_clips(const GraftDraft *draft)
{
  guint count = 0;

  for (guint i = 0; i < graft_dataset_store_count(draft->dataset); i++) {
    const GraftDatasetItem *item = graft_dataset_store_item(draft->dataset, i);

    count +=
      item->video != NULL && !g_hash_table_contains(draft->check->usage.held_out, item->path);
  }
  return count;
}

static char *
describe_dataset(const GraftDraft *draft)
{
  const GraftOptions *options = draft->check->resolved;
  guint all = draft->dataset->usable,
        count = all - MIN(all, g_hash_table_size(draft->check->usage.held_out));
  guint clips = MIN(count_trained_clips(draft), count);

  if (draft->dataset->clips > 0)
    return g_strdup_printf(
      _("%s learns at %d px, from clips of up to %d frames. Videos: %u. Images: %u."),
      draft->model_title, options->resolution, options->frames, clips, count - clips);
  return g_strdup_printf(
    graft_draft_is_edit(draft)
      ? ngettext("%s learns from %u pair at %d px.", "%s learns from %u pairs at %d px.", count)
      : ngettext("%s learns from %u image at %d px.", "%s learns from %u images at %d px.", count),
    draft->model_title, count, options->resolution);
}

static char *
describe_effort(const GraftDraft *draft)
{
  const GraftOptions *options = draft->check->resolved;
  double shown =
    (double) options->steps * graft_options_global_batch(options) * options->accumulate;
  g_autofree char *memory =
    graft_format_size(graft_forecast_working_memory(&draft->check->forecast)->total);
  double even = 1.0 / draft->dataset->usable;
  guint times = (guint) CLAMP(
    shown * (draft->check->counted ? draft->check->usage.least_share : even) + 0.5, 1, G_MAXINT);
  guint most = (guint) CLAMP(shown * draft->check->usage.most_share + 0.5, 1, G_MAXINT);
  g_autofree char *work =
    most > times
      ? g_strdup_printf(_("It takes %d steps at network dim %d, and sees each image %u to %u "
                          "times, by its repeats."),
                        options->steps, options->rank, times, most)
      : g_strdup_printf(
          ngettext("It takes %d steps at network dim %d, and sees each image about %u time.",
                   "It takes %d steps at network dim %d, and sees each image about %u times.",
                   times),
          options->steps, options->rank, times);
  return g_strdup_printf(draft->check->device.gpu != NULL ? _("%s It needs %s of VRAM.")
                                                          : _("%s It needs %s of RAM."),
                         work, memory);
}

/* NULL while there are no images. */
static char *
describe_run(const GraftDraft *draft)
{
  guint held_out = g_hash_table_size(draft->check->usage.held_out),
        regularisation = draft->check->usage.regularisation;

  if (draft->dataset->usable == 0)
    return NULL;

  g_autofree char *dataset = describe_dataset(draft), *effort = describe_effort(draft);
  GString *text = g_string_new(dataset);

  if (held_out > 0)
    g_string_append_printf(g_string_append_c(text, ' '),
                           ngettext("%u more is held out for validation.",
                                    "%u more are held out for validation.", held_out),
                           held_out);
  if (regularisation > 0)
    g_string_append_printf(g_string_append_c(text, ' '),
                           ngettext("It also trains on %u regularisation image.",
                                    "It also trains on %u regularisation images.", regularisation),
                           regularisation);
  g_string_append_printf(text, " %s", effort);
  return g_string_free(text, FALSE);
}

static void
append_rate_and_time(GString *text, const GraftDraft *draft)
{
  const GraftOptions *options = draft->check->resolved;
  g_autofree char *optimizer = graft_option_display(options, graft_option_find("optimizer", NULL));
  double seconds = graft_forecast_seconds(
    &draft->check->forecast, draft->run != NULL ? MIN(draft->run->step, options->steps) : 0,
    options->steps);
  g_autofree char *time = graft_format_duration(MAX(seconds, 1));

  g_string_append_printf(g_string_append_c(text, '\n'),
                         _("With %s at a learning rate of %s, it needs about %s, by estimate."),
                         optimizer, graft_format_double(options->learning_rate).text, time);
}

static void
show_summary(GtkWidget *label, const GraftDraft *draft, const GraftModalityPages *pages)
{
  const GraftOptions *options = draft->check->resolved;
  gboolean is_known = options != NULL && (options->epochs == 0 || draft->check->counted);
  g_autofree char *run =
    is_known ? (pages->describe_run != NULL ? pages->describe_run : describe_run)(draft) : NULL;

  if (run == NULL) {
    graft_label_show(label, _("The summary appears once there is a model and a dataset."));
    return;
  }

  g_autofree char *name = g_strconcat(draft->options->output != NULL ? draft->options->output : "",
                                      "/", options->name, ".safetensors", NULL);
  g_autofree char *path = graft_short_path(name);
  g_autoptr(GString) text = g_string_new(run);

  if (draft->check->forecast.replicas > 1)
    g_string_append_printf(g_string_append_c(text, ' '),
                           _("%d replicas train together, with an effective batch size of %d."),
                           draft->check->forecast.replicas,
                           draft->check->forecast.samples_per_step);
  append_rate_and_time(text, draft);
  if (!draft->model_on_disk)
    g_string_append_printf(text, " %s", _("The model is downloaded first."));
  g_string_append_printf(g_string_append_c(text, '\n'), _("The LoRA will be saved as %s."), path);
  graft_label_show(label, text->str);
}

static int
compare_paths(const void *a, const void *b)
{
  return strcmp(a, b);
}

static char *
describe_held_out(const GraftDraft *draft)
{
  g_autoptr(GList) paths =
    g_list_sort(g_hash_table_get_keys(draft->check->usage.held_out), compare_paths);
  g_autoptr(GString) names = g_string_new(NULL);
  guint count = 0;

  if (paths == NULL)
    return g_strdup(_("They are measured but not trained on, so that overtraining shows. Graft "
                      "takes a tenth, up to 8."));
  for (const GList *path = paths; path != NULL && count <= MAX_NAMES; path = path->next, count++) {
    g_autofree char *name = g_filename_display_basename(path->data);

    g_string_append_printf(names, "%s%s", count > 0 ? ", " : "", count < MAX_NAMES ? name : "…");
  }
  return g_strdup_printf(_("Measured but not trained on: %s"), names->str);
}

static void
refresh(GraftReviewStep *self)
{
  const GraftDraft *draft = self->view.draft;
  const GraftModalityPages *pages = graft_modality_pages(draft->modality);
  gboolean holds_out = draft->options->hold_out != 0;
  g_autofree char *held_out = describe_held_out(draft);

  show_summary(self->summary, draft, pages);
  graft_banners_show(self->warnings, draft->check->warnings);
  adw_action_row_set_subtitle(ADW_ACTION_ROW(self->hold_out_row), held_out);
  gtk_switch_set_active(GTK_SWITCH(self->hold_out_switch), holds_out);
  gtk_widget_set_visible(self->hold_out, draft->modality->has_files &&
                                           (holds_out || draft->dataset->usable >= LEAST_IMAGES));
  graft_option_list_set_keys(self->sections, pages->review_keys);
}

static void
on_switched(GraftReviewStep *self)
{
  gboolean active = gtk_switch_get_active(GTK_SWITCH(self->hold_out_switch));

  if (active != (self->view.draft->options->hold_out != 0))
    graft_draft_set(self->view.draft, "hold-out", active ? "auto" : "0");
}

GRAFT_DEFINE_VIEW(GraftReviewStep, "setup/review-step.ui", NULL, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftReviewStep, summary, warnings, hold_out, hold_out_row, hold_out_switch);
  GRAFT_BIND_CHILDREN(GraftReviewStep, sections);
  GRAFT_BIND_CALLBACKS(on_switched);
}
