/* Finding a run's images, model or own folder again, so that the same run goes on. */
#include "run/views.h"

typedef struct {
  GraftView view;
  char *missing; /* or NULL */
  GtkWidget *label, *button;
} GraftLocator;

/* It is gone, so only its name tells. */
static gboolean
was_a_file(const char *path)
{
  g_autofree char *type = g_content_type_guess(path, NULL, 0, NULL);

  return g_str_has_prefix(type, "image/") || g_str_has_prefix(type, "video/") ||
         g_regex_match_simple("\\.(safetensors|gguf|ckpt|pth?|bin|model|jsonl?|[ct]sv|txt)$", path,
                              G_REGEX_RAW | G_REGEX_CASELESS, 0);
}

static void
refresh(GraftLocator *self)
{
  const GraftRun *run = self->view.run;

  g_free(self->missing);
  self->missing = run->state != GRAFT_RUN_RUNNING ? graft_run_find_missing(run) : NULL;
  /* A finished run needs its images no more. */
  if (run->state == GRAFT_RUN_FINISHED && g_strcmp0(self->missing, run->options->output) != 0)
    g_clear_pointer(&self->missing, g_free);
  gtk_widget_set_visible(GTK_WIDGET(self), self->missing != NULL);
  if (self->missing == NULL)
    return;

  g_autofree char *path = graft_short_path(self->missing);
  graft_label_printf(self->label,
                     run->state == GRAFT_RUN_FINISHED
                       ? _("“%s” has been moved or removed.")
                       : _("“%s” has been moved or removed. Locate it, and this run goes on."),
                     path);
  gtk_button_set_label(GTK_BUTTON(self->button),
                       was_a_file(self->missing) ? _("_Locate File…") : _("_Locate Folder…"));
}

gboolean
graft_locator_explains(GtkWidget *locator, const char *error)
{
  const char *missing = GRAFT_CAST(GraftLocator, locator)->missing;
  return missing != NULL && error != NULL && strstr(error, missing) != NULL;
}

static gboolean
locate(GraftLocator *self, const char *found, GError **error)
{
  g_autofree char *missing = g_strdup(self->missing); /* locating refreshes it */
  const GraftRun *other = graft_queue_find(self->view.queue, found);

  if (other != NULL && other != self->view.run)
    return graft_refuse(error, _("The run in “%s” is in the list of projects already."), found);
  return graft_run_locate(self->view.run, missing, found, error);
}

static void
on_found(gpointer owner, const char *path)
{
  GraftLocator *self = owner;
  g_autoptr(GError) error = NULL;

  if (self->missing == NULL)
    return;

  g_autofree char *found = was_a_file(self->missing) ? g_strdup(path) : graft_folder_of(path);
  if (!locate(self, found, &error))
    graft_show_error(owner, _("That Cannot Be Used"), error);
  else if (self->missing == NULL && self->view.run->state != GRAFT_RUN_FINISHED)
    gtk_widget_activate_action(owner, "run.resume", NULL);
}

static void
choose(GraftLocator *self)
{
  g_autofree char *name = g_filename_display_basename(self->missing),
                  *title = g_strdup_printf(_("Locate “%s”"), name);

  graft_choose(self, was_a_file(self->missing) ? GRAFT_CHOOSE_FILE : GRAFT_CHOOSE_FOLDER, title,
               NULL, on_found);
}

static void
set_up(GraftLocator *self)
{
  graft_on_drop(GTK_WIDGET(self), FALSE, on_found, self);
}

GRAFT_DEFINE_VIEW(GraftLocator, "run/locator.ui", set_up, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftLocator, label, button);
  GRAFT_BIND_CALLBACKS(choose);
  GRAFT_OWN(GraftLocator, missing, g_free);
}
