#include "importing.h"

#include "base/background.h"
#include "import/import.h"
#include "options/preset.h"
#include "page.h"

/* A label for each of thousands of sentences would take seconds to lay out. */
#define MAX_SENTENCES 200

/* The content of a sheet, which asks for text, waits, and then reports. */
typedef struct {
  GraftView view;
  gpointer owner; /* the sheet goes with its window */
  GraftImported accepted;
  GtkWidget *stack, *paste, *problem, *copy, *confirm;
  GtkTextView *field;
  GraftImport *import;
} GraftImporting;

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
  gtk_stack_add_named(GTK_STACK(self->stack), graft_page_new(box), "report");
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
  G_GNUC_UNUSED g_autoptr(GObject) kept = g_object_ref(owner); /* beyond its sheet */
  GraftImporting *self = owner;
  Reading *reading = data;

  gtk_widget_set_sensitive(self->confirm, TRUE);
  self->import = g_steal_pointer(&reading->import);
  if (self->import != NULL) {
    show_report(self);
  } else if (reading->text != NULL) { /* the text stays, to be corrected */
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
  static const GraftBackground kind = {read_in_thread, adopt_reading, .free = reading_free};

  gtk_widget_set_sensitive(self->confirm, FALSE);
  graft_background_start(self, &self->view.pending, &kind, g_memdup2(&reading, sizeof reading));
}

static void
confirm(GraftImporting *self)
{
  G_GNUC_UNUSED g_autoptr(GObject) kept = g_object_ref(G_OBJECT(self)); /* beyond its sheet */
  g_autoptr(GraftImport) import = g_steal_pointer(&self->import);

  if (import == NULL) {
    start_reading(self,
                  (Reading){.text = graft_buffer_text(gtk_text_view_get_buffer(self->field))});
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
present(gpointer owner, GraftImported accepted)
{
  GraftImporting *self = graft_view_new("GraftImporting", NULL, NULL);

  self->owner = owner;
  self->accepted = accepted;
  graft_close_sheets();
  graft_sheet(owner, _("Import"), GTK_WIDGET(self), 680, 620);
  return self;
}

void
graft_importing_open(gpointer owner, const char *path, GraftImported accepted)
{
  start_reading(present(owner, accepted), (Reading){.path = g_strdup(path)});
}

void
graft_importing_paste(gpointer owner, GraftImported accepted)
{
  GraftImporting *self = present(owner, accepted);

  gtk_stack_set_visible_child(GTK_STACK(self->stack), self->paste);
  gtk_widget_grab_focus(GTK_WIDGET(self->field));
}

GRAFT_DEFINE_VIEW(GraftImporting, "importing.ui", NULL, NULL, NULL)
{
  GRAFT_BIND_CHILDREN(GraftImporting, confirm, copy, stack, paste, field, problem);
  GRAFT_BIND_CALLBACKS(confirm, copy_report);
  GRAFT_OWN(GraftImporting, import, graft_import_free);
}
