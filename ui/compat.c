#include "compat.h"

#include "build-config.h"

#include <glib/gi18n.h>

typedef struct {
  GtkWidget *owner; /* a reference */
  GraftChoice kind;
  GraftChosen chosen;
} Choosing;

static GtkWindow *
window_of(gpointer widget)
{
  return GTK_WINDOW(gtk_widget_get_root(widget));
}

static void
finish_choosing(Choosing *choosing, GFile *file)
{
  g_autofree char *path = file != NULL ? g_file_get_path(file) : NULL;

  if (path != NULL && window_of(choosing->owner) != NULL)
    choosing->chosen(choosing->owner, path);
  g_object_unref(choosing->owner);
  g_free(choosing);
}

static void
add_filter(GListStore *filters, const char *name, const char *suffixes)
{
  g_autoptr(GtkFileFilter) filter = gtk_file_filter_new();
  g_auto(GStrv) each = g_strsplit(suffixes, " ", -1);

  gtk_file_filter_set_name(filter, name);
  for (char **suffix = each; *suffix != NULL; suffix++)
    gtk_file_filter_add_suffix(filter, *suffix);
  if (*each == NULL)
    gtk_file_filter_add_pattern(filter, "*");
  g_list_store_append(filters, filter);
}

#define FOREIGN_SUFFIXES "json toml yaml yml sh"

static GListModel *
list_filters(GraftChoice kind)
{
  GListStore *filters = g_list_store_new(GTK_TYPE_FILE_FILTER);

  if (kind == GRAFT_CHOOSE_SETTINGS) {
    add_filter(filters, _("Settings and LoRAs"), "graft safetensors " FOREIGN_SUFFIXES);
    add_filter(filters, _("Graft’s presets"), "graft");
    add_filter(filters, _("Other trainers’ settings"), FOREIGN_SUFFIXES);
    add_filter(filters, _("All files"), "");
  }
  return G_LIST_MODEL(filters);
}

#if GTK_CHECK_VERSION(4, 10, 0)

static void
on_chosen(GObject *source, GAsyncResult *result, gpointer data)
{
  GraftChoice kind = ((Choosing *) data)->kind;
  GtkFileDialog *dialog = GTK_FILE_DIALOG(source);
  g_autoptr(GFile) file =
    kind == GRAFT_CHOOSE_FOLDER     ? gtk_file_dialog_select_folder_finish(dialog, result, NULL)
    : kind == GRAFT_CHOOSE_NEW_FILE ? gtk_file_dialog_save_finish(dialog, result, NULL)
                                    : gtk_file_dialog_open_finish(dialog, result, NULL);
  finish_choosing(data, file);
}

static void
open_chooser(Choosing *choosing, const char *title, const char *name)
{
  g_autoptr(GtkFileDialog) dialog =
    g_object_new(GTK_TYPE_FILE_DIALOG, "title", title, "initial-name", name, NULL);
  g_autoptr(GListModel) filters = list_filters(choosing->kind);

  if (g_list_model_get_n_items(filters) > 0)
    gtk_file_dialog_set_filters(dialog, filters);
  if (choosing->kind == GRAFT_CHOOSE_FOLDER)
    gtk_file_dialog_select_folder(dialog, window_of(choosing->owner), NULL, on_chosen, choosing);
  else if (choosing->kind != GRAFT_CHOOSE_NEW_FILE)
    gtk_file_dialog_open(dialog, window_of(choosing->owner), NULL, on_chosen, choosing);
  else
    gtk_file_dialog_save(dialog, window_of(choosing->owner), NULL, on_chosen, choosing);
}

void
graft_show_folder(GtkWidget *parent, const char *folder)
{
  g_autoptr(GFile) file = g_file_new_for_path(folder);
  g_autoptr(GtkFileLauncher) launcher = gtk_file_launcher_new(file);

  gtk_file_launcher_launch(launcher, window_of(parent), NULL, NULL, NULL);
}

GdkRGBA
graft_text_colour(GtkWidget *widget)
{
  GdkRGBA colour;

  gtk_widget_get_color(widget, &colour);
  return colour;
}

#else

static void
on_chosen(GtkFileChooserNative *chooser, int response, Choosing *choosing)
{
  g_autoptr(GFile) file =
    response == GTK_RESPONSE_ACCEPT ? gtk_file_chooser_get_file(GTK_FILE_CHOOSER(chooser)) : NULL;

  finish_choosing(choosing, file);
  g_object_unref(chooser);
}

static void
open_chooser(Choosing *choosing, const char *title, const char *name)
{
  static const GtkFileChooserAction actions[] = {
    GTK_FILE_CHOOSER_ACTION_SELECT_FOLDER, GTK_FILE_CHOOSER_ACTION_OPEN,
    GTK_FILE_CHOOSER_ACTION_SAVE, GTK_FILE_CHOOSER_ACTION_OPEN};
  GtkFileChooserNative *chooser = gtk_file_chooser_native_new(title, window_of(choosing->owner),
                                                              actions[choosing->kind], NULL, NULL);
  g_autoptr(GListModel) filters = list_filters(choosing->kind);

  for (guint i = 0; i < g_list_model_get_n_items(filters); i++) {
    g_autoptr(GtkFileFilter) filter = g_list_model_get_item(filters, i);
    gtk_file_chooser_add_filter(GTK_FILE_CHOOSER(chooser), filter);
  }
  if (name != NULL)
    gtk_file_chooser_set_current_name(GTK_FILE_CHOOSER(chooser), name);
  g_signal_connect(chooser, "response", G_CALLBACK(on_chosen), choosing);
  gtk_native_dialog_set_modal(GTK_NATIVE_DIALOG(chooser), TRUE);
  gtk_native_dialog_show(GTK_NATIVE_DIALOG(chooser));
}

void
graft_show_folder(GtkWidget *parent, const char *folder)
{
  g_autofree char *uri = g_filename_to_uri(folder, NULL, NULL);
  gtk_show_uri(window_of(parent), uri, GDK_CURRENT_TIME);
}

GdkRGBA
graft_text_colour(GtkWidget *widget)
{
  GdkRGBA colour;

  gtk_style_context_get_color(gtk_widget_get_style_context(widget), &colour);
  return colour;
}

#endif

void
graft_choose(gpointer owner, GraftChoice kind, const char *title, const char *name,
             GraftChosen chosen)
{
  open_chooser(g_memdup2(&(Choosing){g_object_ref(owner), kind, chosen}, sizeof(Choosing)), title,
               name);
}

/* The old and the new dialogs have the same methods under different names. */
#if ADW_CHECK_VERSION(1, 5, 0)
typedef AdwAlertDialog Question;
#define QUESTION(name) adw_alert_dialog_##name
#define QUESTION_TYPE ADW_TYPE_ALERT_DIALOG
#define ABOUT_TYPE ADW_TYPE_ABOUT_DIALOG

static void
present(gpointer dialog, GtkWindow *parent)
{
  adw_dialog_present(dialog, GTK_WIDGET(parent));
}
#else
typedef AdwMessageDialog Question;
#define QUESTION(name) adw_message_dialog_##name
#define QUESTION_TYPE ADW_TYPE_MESSAGE_DIALOG
#define ABOUT_TYPE ADW_TYPE_ABOUT_WINDOW

static void
present(gpointer dialog, GtkWindow *parent)
{
  g_object_set(dialog, "transient-for", parent, "modal", TRUE, "destroy-with-parent", TRUE, NULL);
  gtk_window_present(dialog);
}
#endif

static void
on_confirmed(Question *question, const char *response, gpointer owner)
{
  void (*confirmed)(gpointer, GtkWidget *) = g_object_get_data(G_OBJECT(question), "confirmed");
  confirmed(owner, QUESTION(get_extra_child)(question));
}

static Question *
new_question(gpointer owner, const char *heading, const char *body, GtkWidget *extra,
             const char *action, void (*confirmed)(gpointer owner, GtkWidget *extra))
{
  g_autofree char *valid = g_utf8_make_valid(body, -1);
  Question *question = g_object_new(QUESTION_TYPE, "name", "question", "heading", heading, "body",
                                    valid, "extra-child", extra, NULL);

  QUESTION(add_response)(question, "close", action != NULL ? _("_Cancel") : _("_Close"));
  if (action != NULL) {
    QUESTION(add_response)(question, "confirm", action);
    QUESTION(set_response_appearance)(question, "confirm", ADW_RESPONSE_SUGGESTED);
    g_object_set_data(G_OBJECT(question), "confirmed", confirmed);
    g_signal_connect_object(question, "response::confirm", G_CALLBACK(on_confirmed), owner, 0);
  }
  QUESTION(set_default_response)(question, action != NULL ? "confirm" : "close");
  return question;
}

void
graft_ask(gpointer owner, const char *heading, const char *body, GtkWidget *extra,
          const char *action, void (*confirmed)(gpointer owner, GtkWidget *extra))
{
  present(new_question(owner, heading, body, extra, action, confirmed), window_of(owner));
}

void
graft_ask_to_destroy(gpointer owner, const char *heading, const char *body, const char *action,
                     void (*confirmed)(gpointer owner, GtkWidget *extra))
{
  Question *question = new_question(owner, heading, body, NULL, action, confirmed);

  QUESTION(set_response_appearance)(question, "confirm", ADW_RESPONSE_DESTRUCTIVE);
  QUESTION(set_default_response)(question, "close");
  present(question, window_of(owner));
}

void
graft_show_about(GtkWindow *parent)
{
  present(g_object_new(ABOUT_TYPE, "application-name", "Graft", "application-icon", GRAFT_APP_ID,
                       "version", GRAFT_VERSION, "comments",
                       _("Trains LoRAs for diffusion models."), "license-type", GTK_LICENSE_MIT_X11,
                       "translator-credits", _("translator-credits"), NULL),
          parent);
}
