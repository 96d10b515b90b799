#include "importing.h"

#include "base/background.h"
#include "import/import.h"
#include "options/preset.h"

/* A label for each of thousands of sentences would take seconds to lay out. */
#define MAX_SENTENCES 200

#define GRAFT_TYPE_IMPORTING (graft_importing_get_type())
G_DECLARE_FINAL_TYPE(GraftImporting, graft_importing, GRAFT, IMPORTING, AdwBin)

/* The content of a sheet, which asks for text, waits, and then reports. */
struct _GraftImporting {
  AdwBin parent;
  gpointer owner; /* the sheet goes with its window */
  GraftImported accepted;
  GtkWidget *stack, *problem, *copy, *confirm;
  GtkTextBuffer *pasted; /* NULL for a file */
  GraftImport *import;
  GCancellable *reading;
};

G_DEFINE_FINAL_TYPE(GraftImporting, graft_importing, ADW_TYPE_BIN)

typedef struct {
  char *path, *text; /* one of them */
  GraftImport *import;
  GraftOptions *preset;
  GError *error;
} Reading;

static void
reading_free(gpointer data)
{
  Reading *reading = data;

  g_free(reading->path);
  g_free(reading->text);
  g_clear_pointer(&reading->import, graft_import_free);
  g_clear_pointer(&reading->preset, graft_options_free);
  g_clear_error(&reading->error);
  g_free(reading);
}

/* A preset may have any name. Of a file that is neither, the importer can say more. */
static void
read_in_thread(gpointer data, GCancellable *cancellable)
{
  Reading *reading = data;
  g_autoptr(GraftOptions) options = graft_options_new();

  if (reading->text != NULL)
    reading->import = graft_import_text(reading->text, g_get_home_dir(), &reading->error);
  else if (!graft_import_is_foreign(reading->path) &&
           graft_preset_load(options, reading->path, NULL))
    reading->preset = g_steal_pointer(&options);
  else
    reading->import = graft_import_file(reading->path, NULL, &reading->error);
  if (reading->error != NULL) {
    g_autofree char *message = reading->error->message;

    reading->error->message = graft_name_imported_fields(message);
  }
}

/* Those from the @first on. */
static void
add_sentences(GtkWidget *box, const char *title, const GPtrArray *sentences, guint first)
{
  if (sentences->len == first)
    return;

  GtkWidget *list = graft_list();
  for (guint i = first; i < MIN(sentences->len, MAX_SENTENCES + 1); i++) {
    GtkWidget *label = graft_label("", "option");
    g_autofree char *sentence = graft_name_imported_fields(sentences->pdata[i]);

    graft_label_show(label, i < MAX_SENTENCES ? sentence : _("Copy the report to read the rest."));
    gtk_list_box_append(GTK_LIST_BOX(list), g_object_new(GTK_TYPE_LIST_BOX_ROW, "activatable",
                                                         FALSE, "child", label, NULL));
  }
  gtk_box_append(GTK_BOX(box), graft_section(title, list));
}

static void
show_report(GraftImporting *self)
{
  const GraftImport *import = self->import;
  gboolean whole = import->changed->len + import->dropped->len == 0;
  g_autofree char *title = g_strdup_printf(_("Settings from %s"), import->source);
  GtkWidget *introduction =
    graft_label(whole ? _("Everything was carried over as it was.")
                      : _("All that is not listed here was carried over as it was."),
                "dim-label");
  GtkWidget *box =
    graft_vbox(18, graft_vbox(6, graft_label(title, "title-2"), introduction, NULL), NULL);

  if (import->untrainable != NULL)
    gtk_box_append(GTK_BOX(box), graft_label(import->untrainable, "notice failure"));
  add_sentences(box, _("Changed"), import->changed, 0);
  add_sentences(box, _("Not carried over"), import->dropped, import->untrainable != NULL);
  gtk_stack_add_named(GTK_STACK(self->stack), graft_column(box), "report");
  gtk_stack_set_visible_child_name(GTK_STACK(self->stack), "report");
  gtk_widget_set_visible(self->copy, !whole);
  gtk_button_set_label(GTK_BUTTON(self->confirm), _("C_ontinue"));
  gtk_widget_grab_focus(self->confirm);
}

static void
close_sheet(GraftImporting *self)
{
  gtk_window_destroy(GTK_WINDOW(gtk_widget_get_root(GTK_WIDGET(self))));
}

static void
adopt_reading(gpointer owner, gpointer data)
{
  g_autoptr(GraftImporting) self = g_object_ref(owner);
  Reading *reading = data;

  gtk_widget_set_sensitive(self->confirm, TRUE);
  self->import = g_steal_pointer(&reading->import);
  if (self->import != NULL) {
    show_report(self);
  } else if (self->pasted != NULL) { /* the text stays, to be corrected */
    graft_label_show(self->problem, reading->error->message);
  } else {
    close_sheet(self);
    if (reading->preset != NULL)
      self->accepted(self->owner, reading->preset, reading->path);
    else
      graft_ask(self->owner, _("That Cannot Be Opened"), reading->error->message, NULL, NULL, NULL);
  }
}

static void
start_reading(GraftImporting *self, Reading reading)
{
  static const GraftBackground kind = {read_in_thread, adopt_reading, reading_free};

  gtk_widget_set_sensitive(self->confirm, FALSE);
  graft_background_start(self, &self->reading, &kind, g_memdup2(&reading, sizeof reading));
}

static void
confirm(GraftImporting *owner)
{
  g_autoptr(GraftImporting) self = g_object_ref(owner);
  g_autoptr(GraftImport) import = g_steal_pointer(&self->import);

  if (import == NULL) {
    start_reading(self, (Reading){.text = graft_buffer_text(self->pasted)});
    return;
  }
  close_sheet(self);
  self->accepted(self->owner, import->options, NULL);
}

static void
copy_report(GraftImporting *self)
{
  g_autofree char *report = graft_import_report(self->import, ""),
                  *valid = g_utf8_make_valid(report, -1);

  gdk_clipboard_set_text(gtk_widget_get_clipboard(GTK_WIDGET(self)), valid);
  graft_toast(self->stack, _("Report copied"));
}

static GraftImporting *
present(gpointer owner, GraftImported accepted, GtkWidget *first)
{
  GraftImporting *self = g_object_new(GRAFT_TYPE_IMPORTING, "vexpand", TRUE, NULL);
  AdwHeaderBar *header = g_object_new(ADW_TYPE_HEADER_BAR, "show-start-title-buttons", FALSE,
                                      "show-end-title-buttons", FALSE, NULL);

  self->owner = owner;
  self->accepted = accepted;
  self->stack = gtk_stack_new();
  self->copy = graft_on(graft_icon_button("edit-copy-symbolic", _("Copy the Report"), NULL),
                        "clicked", copy_report, self);
  self->confirm =
    graft_on(graft_button(_("_Import"), NULL, "suggested-action"), "clicked", confirm, self);
  gtk_widget_set_visible(self->copy, FALSE);
  gtk_stack_add_child(GTK_STACK(self->stack), first);
  adw_header_bar_pack_start(header, graft_button(_("_Cancel"), "window.close", NULL));
  adw_header_bar_pack_end(header, self->confirm);
  adw_header_bar_pack_end(header, self->copy);
  adw_bin_set_child(ADW_BIN(self),
                    g_object_new(ADW_TYPE_TOAST_OVERLAY, "child", self->stack, NULL));
  graft_close_sheets();
  graft_sheet(owner, _("Import"), GTK_WIDGET(header), GTK_WIDGET(self), 680, 620);
  return self;
}

void
graft_importing_open(gpointer owner, const char *path, GraftImported accepted)
{
  GtkWidget *spinner =
    g_object_new(GTK_TYPE_SPINNER, "spinning", TRUE, "halign", GTK_ALIGN_CENTER, NULL);

  start_reading(present(owner, accepted, spinner), (Reading){.path = g_strdup(path)});
}

void
graft_importing_paste(gpointer owner, GraftImported accepted)
{
  GtkTextBuffer *buffer = gtk_text_buffer_new(NULL);
  GtkWidget *field = graft_vexpanded(graft_text_field(buffer, _("Command line"), 140));
  GtkWidget *problem = graft_label("", "notice failure");
  GtkWidget *introduction = graft_label(
    _("Paste the command line of a diffusers training script, or the text of another trainer’s "
      "settings. Nothing in it is run. Relative paths start at your home folder."),
    "dim-label");
  GraftImporting *self = present(
    owner, accepted, graft_styled(graft_vbox(12, introduction, field, problem, NULL), "padded"));

  self->pasted = buffer;
  self->problem = problem;
  graft_label_show(problem, NULL);
  gtk_widget_set_name(graft_styled(field, "monospace"), "pasted");
  gtk_widget_grab_focus(gtk_scrolled_window_get_child(GTK_SCROLLED_WINDOW(field)));
}

static void
graft_importing_dispose(GObject *object)
{
  GraftImporting *self = GRAFT_IMPORTING(object);

  graft_background_cancel(&self->reading);
  g_clear_object(&self->pasted);
  g_clear_pointer(&self->import, graft_import_free);
  G_OBJECT_CLASS(graft_importing_parent_class)->dispose(object);
}

static void
graft_importing_class_init(GraftImportingClass *class)
{
  G_OBJECT_CLASS(class)->dispose = graft_importing_dispose;
}

static void
graft_importing_init(GraftImporting *self)
{
}
