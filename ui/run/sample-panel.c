/* The test bench: a prompt with its settings, for one image or for a grid. */
#include "base/format.h"
#include "dataset/caption.h"
#include "options/prompt.h"
#include "run/views.h"
#include "thumbnail.h"

#define PLAN_DELAY_MS 150

typedef struct {
  GraftView view;
  GraftBench *bench;
  int step;            /* of the selected checkpoint: 0 for the base model, or −1 */
  char *chosen;        /* an image to edit in place of the run's own, or NULL */
  char *mistake;       /* in the settings, or NULL */
  gboolean has_opened; /* it has been on screen with a checkpoint */
  guint planning;
  GtkWidget *tabs, *references, *edited, *prompt, *strength, *seed, *button, *status;
  GtkWidget *width, *height, *steps, *guidance, *negative, *grid_view, *history_view;
  GraftSampleView *sample_view;
} GraftSamplePanel;

/* What the sample starts from. Only an edit has any. */
static GStrv
list_references(const GraftSamplePanel *self)
{
  GStrv given = self->view.run->options->references;

  if (self->chosen != NULL)
    return g_strdupv((char *[]){self->chosen, NULL});
  return given[0] != NULL ? g_strdupv(given) : graft_run_list_references(self->view.run);
}

static gboolean
shows_grid(const GraftSamplePanel *self)
{
  return gtk_stack_get_visible_child(GTK_STACK(self->tabs)) == self->grid_view;
}

static char *
describe_work(const GraftBench *bench)
{
  const GraftEvent *progress = bench->progress;
  guint waiting = 0;

  GRAFT_FOR_EACH (const GraftBenchImage, image, bench->pending)
    waiting += image->state == GRAFT_BENCH_WAITING;
  if (waiting == 0)
    return g_strdup(_("The run that is training has set aside no memory for this. It is generated "
                      "once that is paused or done."));
  if (bench->trainer != NULL)
    return g_strdup_printf(_("Generating between two steps of training. Images left: %u"), waiting);
  return g_strdup_printf(
    _("%s… Images left: %u"),
    graft_phase_title(progress != NULL ? progress->phase : GRAFT_PHASE_LOADING), waiting);
}

static void
refresh(GraftSamplePanel *self)
{
  g_auto(GStrv) references = list_references(self);
  gboolean lacking = references[0] == NULL && self->view.run->options->reference_images != NULL,
           busy = self->bench->pending->len > 0;
  const char *error = self->mistake != NULL ? self->mistake : busy ? NULL : self->bench->error;
  g_autofree char *work = busy ? describe_work(self->bench) : NULL;

  graft_thumbnail_show_references(self->references, references, 32, TRUE);
  gtk_widget_set_visible(self->edited, lacking || references[0] != NULL);
  graft_set_style(self->status, "error", error != NULL);
  if (error != NULL)
    graft_label_show_message(self->status, error);
  else
    graft_label_show(self->status, busy      ? work
                                   : lacking ? _("Choose an image to edit.")
                                   : shows_grid(self)
                                     ? _("Generate fills the empty cells.")
                                     : _("Try the selected checkpoint with any prompt."));
  gtk_button_set_label(GTK_BUTTON(self->button), busy ? _("_Cancel") : _("_Generate"));
  gtk_widget_action_set_enabled(GTK_WIDGET(self), "sample.generate",
                                busy || (!lacking && self->step >= 0));
}

/* Each prompt takes the fields' settings, unless it has its own. */
static gboolean
apply_fields(const GraftSamplePanel *self, GStrv lines, GError **error)
{
  GtkWidget *const fields[] = {self->width, self->height, self->steps, self->guidance,
                               self->negative};
  g_autoptr(GString) flags = g_string_new(NULL);

  for (gsize i = 0; i < G_N_ELEMENTS(fields); i++) {
    g_autofree char *value = g_strdup(gtk_editable_get_text(GTK_EDITABLE(fields[i])));

    if (*g_strstrip(value) != '\0')
      g_string_append_printf(flags, " --%c %s", "whsln"[i],
                             fields[i] == self->guidance ? g_strdelimit(value, ",", '.') : value);
  }

  g_autoptr(GraftPrompt) defaults = graft_prompt_parse(flags->str, error);
  for (char **line = lines; defaults != NULL && *line != NULL; line++) {
    g_autoptr(GraftPrompt) prompt = graft_prompt_parse(*line, error);

    if (prompt == NULL)
      return FALSE;
    graft_prompt_fill(prompt, defaults);
    g_free(*line);
    *line = graft_prompt_format(prompt);
  }
  return defaults != NULL;
}

/* As `graft-cli grid` would take them. One image is a grid without axes. */
static GraftOptions *
read_options(const GraftSamplePanel *self, GError **error)
{
  g_autoptr(GraftOptions) options = graft_options_new();
  const GraftOptions *run = self->view.run->options;
  double seed = gtk_spin_button_get_value(GTK_SPIN_BUTTON(self->seed)),
         strength = self->step > 0 ? gtk_range_get_value(GTK_RANGE(self->strength)) : 0;

  options->files = g_strdupv((char *[]){run->output, NULL});
  options->grid_columns = options->grid_rows = GRAFT_AXIS_NONE;
  options->grid_checkpoints = self->step > 0 ? g_strdup_printf("%d", self->step) : NULL;
  options->strengths = g_strdup(graft_format_double(strength).text);
  options->grid_seeds =
    g_strdup_printf(/* a double may not hold the run's own seed exactly */
                    "%" G_GUINT64_FORMAT, seed == (double) run->seed ? run->seed : (guint64) seed);
  g_strfreev(options->sample_prompts);
  options->sample_prompts =
    g_strdupv((char *[]){(char *) gtk_editable_get_text(GTK_EDITABLE(self->prompt)), NULL});
  if ((self->chosen != NULL && !graft_options_set_key(options, "reference", self->chosen, error)) ||
      (shows_grid(self) && !graft_grid_view_read(self->grid_view, options, error)) ||
      !apply_fields(self, options->sample_prompts, error))
    return NULL;
  return g_steal_pointer(&options);
}

static GraftGrid *
make_grid(GraftSamplePanel *self, const GraftOptions *options, GError *taken)
{
  g_autoptr(GError) error = taken;
  GraftGrid *grid = options != NULL ? graft_grid_new(options, &error) : NULL;

  g_free(self->mistake);
  self->mistake = error != NULL ? g_strdup(error->message) : NULL;
  refresh(self);
  return grid;
}

static void
plan_grid(gpointer data)
{
  GraftSamplePanel *self = data;
  GError *error = NULL;

  self->planning = 0;
  if (!shows_grid(self) || self->step < 0)
    return;

  g_autoptr(GraftOptions) options = read_options(self, &error);
  graft_grid_view_show(self->grid_view, make_grid(self, options, error));
}

static gboolean
is_axis(const GraftSamplePanel *self, GraftAxis axis)
{
  return shows_grid(self) && graft_grid_view_varies(self->grid_view, axis);
}

static void
on_edited(GraftSamplePanel *self)
{
  if (self->bench == NULL)
    return;
  graft_sample_view_select(
    self->sample_view,
    (GraftSampleSetting){self->step, gtk_range_get_value(GTK_RANGE(self->strength))});
  gtk_widget_set_sensitive(self->strength, !is_axis(self, GRAFT_AXIS_STRENGTH) && self->step != 0);
  gtk_widget_set_sensitive(self->seed, !is_axis(self, GRAFT_AXIS_SEED));
  gtk_widget_set_sensitive(self->prompt, !is_axis(self, GRAFT_AXIS_PROMPT));
  g_clear_pointer(&self->mistake, g_free);
  g_clear_handle_id(&self->planning, g_source_remove);
  self->planning = g_timeout_add_once(PLAN_DELAY_MS, plan_grid, self);
  refresh(self);
}

static void
request(GraftSamplePanel *self)
{
  GError *error = NULL;
  g_autoptr(GraftOptions) options = read_options(self, &error);
  g_autoptr(GraftGrid) grid = make_grid(self, options, error);

  if (grid == NULL)
    return;
  graft_bench_request(self->bench, grid);
  if (shows_grid(self)) {
    graft_grid_view_show(self->grid_view, g_steal_pointer(&grid));
    return;
  }

  g_autoptr(GPtrArray) images = graft_bench_look_up(self->bench, grid);
  if (images->pdata[0] != NULL)
    graft_sample_view_add(self->sample_view, images->pdata[0]);
}

static void
generate(GraftSamplePanel *self)
{
  if (self->bench->pending->len > 0)
    graft_bench_cancel(self->bench);
  else
    request(self);
}

static void
use_image(gpointer owner, const char *path)
{
  GraftSamplePanel *self = owner;

  graft_bench_cancel(self->bench);
  graft_sample_view_clear(self->sample_view);
  g_free(self->chosen);
  self->chosen = g_strdup(path);
  on_edited(self);
}

static void
choose_image(GraftSamplePanel *self)
{
  graft_choose(self, GRAFT_CHOOSE_FILE, _("Image to Edit"), NULL, use_image);
}

static void
on_enter(GraftSamplePanel *self)
{
  if (self->step >= 0)
    request(self);
}

/* A run without samples would open on nothing, so one is generated, unless that holds up a run. */
static void
fill_if_empty(GraftSamplePanel *self)
{
  if (self->has_opened || self->step <= 0 || !gtk_widget_get_mapped(GTK_WIDGET(self)) ||
      self->view.run->history_serial == 0)
    return;
  self->has_opened = TRUE;
  if (graft_sample_view_is_empty(self->sample_view) && self->bench->trainer == NULL &&
      gtk_widget_is_sensitive(self->button))
    request(self);
}

void
graft_sample_panel_set_step(GtkWidget *sample_panel, int step)
{
  GraftSamplePanel *self = GRAFT_CAST(GraftSamplePanel, sample_panel);
  gboolean has_changed = step != self->step;
  /* Such a grid does not depend on the selection, and stays as it is when a checkpoint comes. */
  gboolean keeps_grid =
    self->step > 0 && (is_axis(self, GRAFT_AXIS_CHECKPOINT) || is_axis(self, GRAFT_AXIS_RUN));

  self->step = step;
  if (has_changed && !keeps_grid)
    on_edited(self);
  fill_if_empty(self);
}

/* The run's first prompt, whose own settings stay in its line. */
static void
show_defaults(GraftSamplePanel *self)
{
  const GraftOptions *options = self->view.run->options;
  double seed = (double) options->seed;
  g_autofree char *prompt =
    graft_caption_substitute(options->sample_prompts[0] != NULL ? options->sample_prompts[0]
                             : options->prompt != NULL          ? options->prompt
                                                                : options->trigger,
                             options->trigger);

  gtk_editable_set_text(GTK_EDITABLE(self->prompt), prompt);
  gtk_spin_button_set_adjustment(GTK_SPIN_BUTTON(self->seed),
                                 gtk_adjustment_new(seed, 0, MAX(seed, 1e15), 1, 10, 0));
}

static void
set_up(GraftSamplePanel *self)
{
  self->step = -1;
  show_defaults(self);
  self->bench = graft_bench_new(self->view.queue, self->view.run);
  graft_sample_view_set_bench(self->sample_view, self->bench);
  graft_grid_view_set_bench(self->grid_view, self->bench);
  graft_history_view_set_bench(self->history_view, self->bench);
  graft_on_drop(self->edited, FALSE, use_image, self);
  graft_on(self->bench, "changed", refresh, self);
  graft_on(self->view.queue, "changed", refresh, self);
  refresh(self);
}

static void
clear(GraftSamplePanel *self)
{
  g_clear_handle_id(&self->planning, g_source_remove);
  g_clear_object(&self->bench);
}

GRAFT_DEFINE_VIEW(GraftSamplePanel, "run/sample-panel.ui", set_up, NULL, clear)
{
  GRAFT_BIND_CHILDREN(GraftSamplePanel, edited, references, sample_view, status, prompt, button);
  GRAFT_BIND_CHILDREN(GraftSamplePanel, strength, seed, tabs, grid_view, history_view);
  GRAFT_BIND_CHILDREN(GraftSamplePanel, width, height, steps, guidance, negative);
  GRAFT_BIND_CALLBACKS(choose_image, on_enter, on_edited, fill_if_empty);
  GRAFT_ADD_ACTION("sample.generate", generate, NULL);
  GRAFT_ADD_ACTION("sample.plan", on_edited, NULL);
  GRAFT_OWN(GraftSamplePanel, chosen, g_free);
  GRAFT_OWN(GraftSamplePanel, mistake, g_free);
}
