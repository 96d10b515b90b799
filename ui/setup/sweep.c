/* Queues a run for each of several values of one option. */
#include "setup/steps.h"

#include "options/sweep.h"

typedef struct {
  GraftView view;
  GtkWidget *wizard, *option, *values, *hint, *preview, *later;
  GPtrArray *options; /* the GraftOption at each place of the menu */
} GraftSweepForm;

static const GraftOption *
chosen_option(GraftSweepForm *self)
{
  guint position = gtk_drop_down_get_selected(GTK_DROP_DOWN(self->option));
  return self->options->pdata[position < self->options->len ? position : 0];
}

static GPtrArray *
expand(GraftSweepForm *self, GError **error)
{
  const GraftDraft *draft = self->view.draft;
  GPtrArray *runs = graft_sweep_expand(draft->options, chosen_option(self),
                                       gtk_editable_get_text(GTK_EDITABLE(self->values)), error);

  for (guint i = 0; runs != NULL && i < runs->len; i++) {
    GraftOptions *options = runs->pdata[i];

    if (options->rank != draft->options->rank)
      options->alpha = graft_draft_alpha_for(draft, options->rank);
  }
  return runs;
}

static void
refresh(GraftSweepForm *self)
{
  const GraftOption *option = chosen_option(self);
  g_autoptr(GError) error = NULL;
  g_autoptr(GPtrArray) runs = expand(self, &error);
  g_autoptr(GString) names = g_string_new(NULL);
  g_autofree char *values = graft_option_describe_values(option),
                  *now = graft_options_get(self->view.draft->options, option);

  for (guint i = 0; runs != NULL && i < runs->len; i++)
    g_string_append_printf(names, "%s%u. %s", i > 0 ? "\n" : "", i + 1,
                           ((const GraftOptions *) runs->pdata[i])->name);
  graft_label_printf(self->hint, _("It is %s now, and takes %s."), now, values);
  graft_label_show_message(self->preview, runs != NULL ? names->str : error->message);
  graft_set_style(self->preview, "error",
                  runs == NULL && gtk_entry_get_text_length(GTK_ENTRY(self->values)) > 0);
  gtk_widget_set_visible(self->later, graft_queue_running(self->view.queue) == NULL);
  gtk_widget_action_set_enabled(GTK_WIDGET(self), "sweep.start", runs != NULL);
  gtk_widget_action_set_enabled(GTK_WIDGET(self), "sweep.later", runs != NULL);
}

static void
queue_runs(GraftSweepForm *self, const char *action)
{
  g_autoptr(GPtrArray) runs = expand(self, NULL);

  GRAFT_FOR_EACH (GraftOptions, options, runs) {
    g_autofree char *wanted = options->output;

    options->output = graft_queue_unused_folder(self->view.queue, wanted);

    g_autoptr(GraftRun) run = graft_run_new(options);
    (g_str_equal(action, "sweep.start") ? graft_queue_add
                                        : graft_queue_add_for_later)(self->view.queue, run);
  }
  g_signal_emit_by_name(self->wizard, "started", NULL); /* which closes this sheet */
}

static void
on_activated(GraftSweepForm *self)
{
  gtk_widget_activate_action(GTK_WIDGET(self), "sweep.start", NULL);
}

static void
set_up(GraftSweepForm *self)
{
  const char *const *usual = GRAFT_STRINGS("learning-rate", "rank", "alpha", "steps", "seed");
  g_autoptr(GtkStringList) labels = gtk_string_list_new(NULL);

  self->options = g_ptr_array_new();
  for (const char *const *key = usual; *key != NULL; key++)
    g_ptr_array_add(self->options, (gpointer) graft_option_find(*key, NULL));
  for (const GraftOption *option = graft_option_table; option->key != NULL; option++)
    if (graft_option_can_sweep(option) && !g_strv_contains(usual, option->key) &&
        graft_draft_model_uses(self->view.draft, option->key))
      g_ptr_array_add(self->options, (gpointer) option);
  GRAFT_FOR_EACH (const GraftOption, option, self->options)
    gtk_string_list_append(labels, _(option->label));
  gtk_drop_down_set_model(GTK_DROP_DOWN(self->option), G_LIST_MODEL(labels));
  graft_on(self->option, "notify::selected", refresh, self);
}

void
graft_sweep_show(GtkWidget *wizard, GraftDraft *draft)
{
  GraftSweepForm *self = graft_view_new("GraftSweepForm", draft->queue, draft);

  self->wizard = wizard;
  graft_sheet(wizard, _("Sweep"), GTK_WIDGET(self), 520, 480);
  gtk_widget_grab_focus(self->values);
}

GRAFT_DEFINE_VIEW(GraftSweepForm, "setup/sweep.ui", set_up, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftSweepForm, option, values, hint, preview, later);
  GRAFT_BIND_CALLBACKS(refresh, on_activated);
  GRAFT_ADD_ACTION("sweep.start", queue_runs, NULL);
  GRAFT_ADD_ACTION("sweep.later", queue_runs, NULL);
  GRAFT_OWN(GraftSweepForm, options, g_ptr_array_unref);
}
