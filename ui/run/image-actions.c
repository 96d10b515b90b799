/* Starring, copying and saving the image that is shown. */
#include "base/file.h"
#include "run/views.h"
#include "thumbnail.h"

typedef struct {
  GraftView view;
  char *path;
  GtkWidget *star;
} GraftImageActions;

static gboolean
is_starred(const GraftRun *run, const char *path)
{
  return path != NULL && graft_stars_have_image(run->history->stars, run->options->output, path);
}

void
graft_show_star(GtkWidget *thumbnail, const GraftRun *run, const char *path)
{
  graft_thumbnail_show_star(thumbnail, is_starred(run, path));
}

void
graft_star_button_show(GtkWidget *button, gboolean is_on, const char *tooltip)
{
  const char *icon = is_on ? "starred-symbolic" : "non-starred-symbolic";

  if (g_strcmp0(gtk_button_get_icon_name(GTK_BUTTON(button)), icon) == 0)
    return;
  gtk_button_set_icon_name(GTK_BUTTON(button), icon);
  gtk_widget_set_tooltip_text(graft_named(button, tooltip), tooltip);
  graft_set_style(button, "accent", is_on);
}

static void
refresh(GraftImageActions *self)
{
  gboolean is_on = is_starred(self->view.run, self->path);

  graft_star_button_show(self->star, is_on, is_on ? _("Unstar the Image") : _("Star the Image"));
  gtk_widget_set_sensitive(GTK_WIDGET(self), self->path != NULL);
}

void
graft_image_actions_set_path(GtkWidget *actions, const char *path)
{
  GraftImageActions *self = GRAFT_CAST(GraftImageActions, actions);

  g_free(self->path);
  self->path = g_strdup(path);
  refresh(self);
}

static void
star(GraftImageActions *self)
{
  g_autofree char *path = g_strdup(self->path);
  g_autoptr(GError) error = NULL;

  if (!graft_run_star_image(self->view.run, path, !is_starred(self->view.run, path), &error))
    graft_show_error(GTK_WIDGET(self), _("The Star Was Not Saved"), error);
}

/* A clip goes as its file, since few programs take an animation from the clipboard. */
static void
copy(GraftImageActions *self)
{
  GdkClipboard *clipboard = gtk_widget_get_clipboard(GTK_WIDGET(self));
  g_autoptr(GFile) file = g_file_new_for_path(self->path);
  g_autoptr(GError) error = NULL;

  if (graft_has_extension(self->path, "png")) {
    g_autoptr(GdkTexture) texture = gdk_texture_new_from_file(file, &error);

    if (texture == NULL) {
      graft_show_error(GTK_WIDGET(self), _("The Image Was Not Copied"), error);
      return;
    }
    gdk_clipboard_set_texture(clipboard, texture);
  } else {
    gdk_clipboard_set(clipboard, G_TYPE_FILE, file);
  }
  graft_toast(GTK_WIDGET(self), "%s", _("Copied"));
}

static void
save_to(gpointer owner, const char *path)
{
  const char *from = g_object_get_data(owner, "saving");
  g_autofree char *name = graft_short_path(path);
  g_autoptr(GError) error = NULL;

  if (graft_path_is_same(from, path) || graft_file_copy(from, path, &error))
    graft_toast(owner, _("Saved %s"), name);
  else
    graft_show_error(owner, _("The Image Was Not Saved"), error);
}

static void
save(GraftImageActions *self)
{
  g_autofree char *file = g_path_get_basename(self->path),
                  *name = g_strdup_printf("%s-%s", self->view.run->options->name, file);

  /* Another may be shown by the time that a name is chosen. */
  g_object_set_data_full(G_OBJECT(self), "saving", g_strdup(self->path), g_free);
  graft_choose(self, GRAFT_CHOOSE_NEW_FILE, _("Save the Image"), name, save_to);
}

GRAFT_DEFINE_VIEW(GraftImageActions, "run/image-actions.ui", NULL, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftImageActions, star);
  GRAFT_BIND_CALLBACKS(copy, save);
  GRAFT_ADD_ACTION("image.star", star, NULL);
  GRAFT_OWN(GraftImageActions, path, g_free);
}
