/* Trying a checkpoint with any prompt, strength and seed. */
#include "dataset/caption.h"
#include "run/views.h"
#include "thumbnail.h"

typedef struct {
  GraftView view;
  char *lora;
  int step; /* of the LoRA */
  GraftWatch *job;
  GraftSampleSetting started; /* what that was started with */
  guint64 started_seed;
  char *chosen; /* an image to edit in place of the run's own, or NULL */
  GtkWidget *references, *edited, *prompt, *strength, *seed, *button, *status;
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

static GraftSampleSetting
read_setting(const GraftSamplePanel *self)
{
  return (GraftSampleSetting){self->step, gtk_range_get_value(GTK_RANGE(self->strength))};
}

static void
show_setting(GraftSamplePanel *self)
{
  graft_sample_view_select(self->sample_view, read_setting(self));
}

static void
end_job(GraftSamplePanel *self)
{
  g_clear_pointer(&self->job, graft_watch_free);
  graft_sample_view_add(self->sample_view, self->started, NULL, NULL, FALSE);
}

/* A run was promised its memory, so sampling gives way to training. */
static void
refresh(GraftSamplePanel *self)
{
  gboolean busy = graft_queue_running(self->view.queue) != NULL;
  g_auto(GStrv) references = list_references(self);
  gboolean lacking = references[0] == NULL && self->view.run->options->reference_images != NULL;

  graft_thumbnail_show_references(self->references, references, 32, TRUE);
  gtk_widget_set_visible(self->edited, lacking || references[0] != NULL);
  if (busy)
    end_job(self);
  if (busy || self->job == NULL)
    graft_label_show(self->status,
                     busy ? _("A run is training and needs the memory. Pause it to try a prompt.")
                     : lacking ? _("Choose an image to edit.")
                               : _("Try the selected checkpoint with any prompt."));
  gtk_widget_remove_css_class(self->status, "error");
  gtk_button_set_label(GTK_BUTTON(self->button), self->job != NULL ? _("_Cancel") : _("_Generate"));
  gtk_widget_action_set_enabled(GTK_WIDGET(self), "sample.generate",
                                !busy && !lacking && self->lora != NULL);
}

static gboolean
on_event(gpointer owner, const GraftEvent *event)
{
  GraftSamplePanel *self = owner;

  if (event == NULL)
    return TRUE;
  if (event->image != NULL) {
    g_autofree char *caption =
      g_strdup_printf(_("Step %d, strength %.2f, seed %llu: %s"), self->started.step,
                      self->started.strength, (unsigned long long) self->started_seed, event->text);

    graft_sample_view_add(self->sample_view, self->started, event->image, caption,
                          event->kind == GRAFT_EVENT_LATENT_PREVIEW);
  }
  if (event->kind == GRAFT_EVENT_PROGRESS)
    graft_label_printf(self->status, event->total > 0 ? "%s %.0f%%" : "%s",
                       graft_phase_title(event->phase),
                       100.0 * (double) event->done / (double) MAX(event->total, 1));
  if (graft_event_is_last(event)) {
    end_job(self);
    refresh(self);
  }
  if (event->kind == GRAFT_EVENT_FAILED)
    graft_label_show_message(graft_styled(self->status, "error"), event->text);
  return TRUE;
}

static void
generate(GraftSamplePanel *self)
{
  g_autoptr(GraftOptions) options = graft_options_copy(self->view.run->options);
  g_autofree char *prompt =
    graft_caption_substitute(gtk_editable_get_text(GTK_EDITABLE(self->prompt)), options->trigger);
  double seed = gtk_spin_button_get_value(GTK_SPIN_BUTTON(self->seed));

  graft_options_set_key(options, "prompt", prompt, NULL);
  graft_options_set_key(options, "lora", self->lora, NULL);
  graft_options_set_key(options, "output", "", NULL);
  g_strfreev(options->references);
  options->references = list_references(self);
  options->lora_strength = gtk_range_get_value(GTK_RANGE(self->strength));
  if (seed != (double) options->seed) /* a double may not hold the run's own seed exactly */
    options->seed = (guint64) seed;
  options->sample_steps = options->sample_steps != 0 ? options->sample_steps : GRAFT_AUTO;

  if (self->job != NULL) {
    end_job(self);
  } else {
    self->started = read_setting(self);
    self->started_seed = options->seed;
    self->job = graft_watch_start(graft_sample, options, on_event, self);
  }
  refresh(self);
}

static void
use_image(gpointer owner, const char *path)
{
  GraftSamplePanel *self = owner;

  end_job(self);
  graft_sample_view_clear(self->sample_view);
  g_free(self->chosen);
  self->chosen = g_strdup(path);
  refresh(self);
}

static void
choose_image(GraftSamplePanel *self)
{
  graft_choose(self, GRAFT_CHOOSE_FILE, _("Image to Edit"), NULL, use_image);
}

static void
on_enter(GraftSamplePanel *self)
{
  gtk_widget_activate_action(GTK_WIDGET(self), "sample.generate", NULL);
}

void
graft_sample_panel_set_lora(GtkWidget *sample_panel, const char *path, int step)
{
  GraftSamplePanel *self = GRAFT_CAST(GraftSamplePanel, sample_panel);

  if (g_strcmp0(path, self->lora) == 0 && step == self->step)
    return;
  self->step = step;
  show_setting(self);
  g_free(self->lora);
  self->lora = g_strdup(path);
  refresh(self);
}

static void
set_up(GraftSamplePanel *self)
{
  const GraftOptions *options = self->view.run->options;
  double seed = (double) options->seed;
  g_autofree char *prompt = graft_caption_substitute(
    options->sample_prompts[0] != NULL ? options->sample_prompts[0] : options->prompt,
    options->trigger);

  gtk_editable_set_text(GTK_EDITABLE(self->prompt), prompt);
  gtk_spin_button_set_adjustment(GTK_SPIN_BUTTON(self->seed),
                                 gtk_adjustment_new(seed, 0, MAX(seed, 1e15), 1, 10, 0));
  graft_on_drop(self->edited, FALSE, use_image, self);
  graft_on(self->view.queue, "changed", refresh, self);
  refresh(self);
}

GRAFT_DEFINE_VIEW(GraftSamplePanel, "run/sample-panel.ui", set_up, NULL, NULL)
{
  GRAFT_BIND_CHILDREN(GraftSamplePanel, edited, references, sample_view, status, prompt, button);
  GRAFT_BIND_CHILDREN(GraftSamplePanel, strength, seed);
  GRAFT_BIND_CALLBACKS(choose_image, on_enter, show_setting);
  GRAFT_ADD_ACTION("sample.generate", generate, NULL);
  GRAFT_OWN(GraftSamplePanel, job, graft_watch_free);
  GRAFT_OWN(GraftSamplePanel, lora, g_free);
  GRAFT_OWN(GraftSamplePanel, chosen, g_free);
}
