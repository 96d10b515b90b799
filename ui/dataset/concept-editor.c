/* The list of concepts, with a panel of fields for each. */
#include "base/format.h"
#include "base/saved-path.h"
#include "setup/option-row.h"

typedef enum {
  FOLDER,
  REPEATS,
  WEIGHT,
  RESOLUTIONS,
  PROMPT,
  TRIGGER,
  MASKS,
  REFERENCES,
  CAPTIONS,
  N_FIELDS
} Field;

static const struct {
  const char *key, *label, *placeholder;
  int column, row, width;
} fields[N_FIELDS] = {
  [FOLDER] = {"images", N_("Folder"), NULL, 0, 0, 3},
  [REPEATS] = {"repeats", N_("Repeats"), "1", 0, 1, 1},
  [WEIGHT] = {"weight", N_("Weight"), "1", 1, 1, 1},
  [RESOLUTIONS] = {"resolutions", N_("Resolutions"), N_("The run’s"), 2, 1, 1},
  [PROMPT] = {"prompt", N_("Default caption"), N_("The run’s"), 0, 2, 2},
  [TRIGGER] = {"trigger", N_("Trigger word"), N_("The run’s"), 2, 2, 1},
  [MASKS] = {"masks", N_("Masks"), N_("None"), 0, 3, 3},
  [REFERENCES] = {"reference-images", N_("Reference images"), N_("None"), 0, 4, 3},
  [CAPTIONS] = {"captions", N_("Table of captions"), N_("None"), 0, 6, 3},
};

typedef struct {
  GraftView view;
  GraftConcept *concept; /* with the last value of each field that could be used */
  GtkWidget *title, *count, *problem, *untriggered, *subfolders, *enabled, *regularisation,
    *entries[N_FIELDS];
  GtkGrid *grid;
  char *refusals[N_FIELDS];
} GraftConceptPanel;

typedef struct {
  GraftView view;
  GtkWidget *panels;
} GraftConceptEditor;

static const char *
first_refusal(const GraftConceptPanel *self)
{
  for (Field field = 0; field < N_FIELDS; field++)
    if (self->refusals[field] != NULL)
      return self->refusals[field];
  return NULL;
}

static void
commit(GtkWidget *panels, GraftDraft *draft)
{
  g_autoptr(GString) lines = g_string_new(NULL);
  const char *refusal = NULL;

  for (GtkWidget *child = gtk_widget_get_first_child(panels); child != NULL;
       child = gtk_widget_get_next_sibling(child)) {
    g_autofree char *line =
      graft_concept_format(GRAFT_CAST(GraftConceptPanel, child)->concept, NULL);

    g_string_append_printf(lines, "%s\n", line);
    refusal = refusal != NULL ? refusal : first_refusal(GRAFT_CAST(GraftConceptPanel, child));
  }
  graft_draft_set(draft, "concept", lines->str);
  if (refusal != NULL)
    graft_draft_refuse(draft, "concept", refusal);
}

static void
refresh(GraftConceptPanel *self)
{
  const GraftConcept *concept = self->concept;
  const GPtrArray *scans = self->view.draft->dataset->scans;
  g_autofree char *name = g_filename_display_basename(concept->images);
  const char *problem = first_refusal(self);
  guint count = 0;

  for (guint i = 0; i < scans->len; i++) {
    const GraftFolderScan *scan = scans->pdata[i];

    if (!g_str_equal(scan->key, "concept") || !g_str_equal(scan->folders.images, concept->images) ||
        scan->folders.is_flat != concept->is_flat ||
        g_strcmp0(scan->folders.masks, concept->masks) != 0 ||
        g_strcmp0(scan->folders.references, concept->reference_images) != 0)
      continue;
    problem = problem != NULL ? problem : scan->problem;
    count = scan->dataset != NULL ? scan->dataset->images->len : 0;
  }
  graft_label_show(self->title, name);
  graft_set_style(self->title, "dim-label", concept->is_off);
  graft_label_show_message(self->problem, problem);
  int named = graft_folder_name_repeats(name);
  g_autofree char *counted = g_strdup_printf(ngettext("%u image", "%u images", count), count);
  if (named > 1)
    graft_label_printf(self->count, _("%s, shown %d times with the %d in the folder’s name"),
                       counted, named * concept->repeats, named);
  else
    graft_label_show(self->count, counted);
  gtk_widget_set_visible(self->count, count > 0);
  gtk_widget_set_sensitive(self->entries[MASKS], !concept->is_regularisation);
  gtk_widget_set_sensitive(self->entries[TRIGGER], g_strcmp0(concept->trigger, "") != 0);
  for (Field field = 0; field < N_FIELDS; field++)
    graft_set_style(self->entries[field], "error", self->refusals[field] != NULL);
}

/* NULL for a number. */
static char **
text_of(GraftConcept *concept, Field field)
{
  char **texts[N_FIELDS] = {[FOLDER] = &concept->images,
                            [PROMPT] = &concept->prompt,
                            [TRIGGER] = &concept->trigger,
                            [MASKS] = &concept->masks,
                            [REFERENCES] = &concept->reference_images,
                            [CAPTIONS] = &concept->captions};
  return texts[field];
}

static gboolean
is_path(Field field)
{
  return field == FOLDER || field >= MASKS;
}

/* Numbers go through the parser, which knows their limits. Of two settings, the later counts. */
static gboolean
set_field(GraftConceptPanel *self, Field field, const char *text, GError **error)
{
  char **place = text_of(self->concept, field);

  if (field == FOLDER && *text == '\0')
    return graft_refuse(error, _("Choose a folder of images."));
  if (place != NULL) {
    g_free(*place);
    *place = *text == '\0'    ? NULL
             : is_path(field) ? graft_path_resolve_typed(text, g_get_home_dir())
                              : g_strdup(text);
    return TRUE;
  }

  g_autofree char *before = graft_concept_format(self->concept, NULL);
  g_autofree char *line = g_strdup_printf("%s | %s=%s", before, fields[field].key,
                                          *text == '\0' && field != RESOLUTIONS ? "1" : text);
  GraftConcept *concept = graft_concept_parse(line, NULL, error);

  if (concept == NULL)
    return FALSE;
  graft_concept_free(self->concept);
  self->concept = concept;
  return TRUE;
}

static Field
field_of(const GraftConceptPanel *self, const GtkWidget *entry)
{
  Field field = 0;

  while (field < N_FIELDS - 1 && self->entries[field] != entry)
    field++;
  return field;
}

static void
use_text(GraftConceptPanel *self, Field field, const char *text)
{
  g_autoptr(GError) error = NULL;

  g_free(self->refusals[field]);
  self->refusals[field] = set_field(self, field, text, &error) ? NULL : g_strdup(error->message);
  commit(gtk_widget_get_parent(GTK_WIDGET(self)), self->view.draft);
}

static void
on_edited(GraftConceptPanel *self, GtkWidget *entry)
{
  g_autofree char *text = g_strstrip(g_strdup(gtk_editable_get_text(GTK_EDITABLE(entry))));
  use_text(self, field_of(self, entry), text);
}

static void
on_untriggered(GraftConceptPanel *self)
{
  if (!gtk_check_button_get_active(GTK_CHECK_BUTTON(self->untriggered))) {
    on_edited(self, self->entries[TRIGGER]);
    return;
  }
  g_free(self->concept->trigger);
  self->concept->trigger = g_strdup("");
  commit(gtk_widget_get_parent(GTK_WIDGET(self)), self->view.draft);
}

static void
on_switched(GraftConceptPanel *self)
{
  self->concept->is_flat = !gtk_check_button_get_active(GTK_CHECK_BUTTON(self->subfolders));
  self->concept->is_off = !gtk_switch_get_active(GTK_SWITCH(self->enabled));
  self->concept->is_regularisation =
    gtk_check_button_get_active(GTK_CHECK_BUTTON(self->regularisation));
  commit(gtk_widget_get_parent(GTK_WIDGET(self)), self->view.draft);
}

/* An image stands for its folder. */
static void
use_path(gpointer entry, const char *path)
{
  GraftConceptPanel *self = GRAFT_CAST(
    GraftConceptPanel, gtk_widget_get_ancestor(entry, g_type_from_name("GraftConceptPanel")));
  Field field = field_of(self, entry);
  g_autofree char *chosen = field == CAPTIONS ? g_strdup(path) : graft_folder_of(path),
                  *shown = graft_short_path(chosen);

  gtk_editable_set_text(entry, shown);
  use_text(self, field, chosen); /* which an entry may not be able to hold */
}

static void
browse(GtkWidget *entry, GtkWidget *button)
{
  gboolean is_file = g_str_has_suffix(gtk_widget_get_name(entry), fields[CAPTIONS].key);

  graft_choose(entry, is_file ? GRAFT_CHOOSE_FILE : GRAFT_CHOOSE_FOLDER,
               gtk_widget_get_tooltip_text(button), NULL, use_path);
}

static void
remove_panel(GraftConceptPanel *self)
{
  GtkWidget *panels = gtk_widget_get_parent(GTK_WIDGET(self));
  GraftDraft *draft = self->view.draft;

  gtk_box_remove(GTK_BOX(panels), GTK_WIDGET(self));
  commit(panels, draft);
}

static char *
format_field(GraftConcept *concept, Field field)
{
  char **place = text_of(concept, field);

  if (field == RESOLUTIONS)
    return graft_resolutions_format(&concept->resolutions);
  if (field == REPEATS || field == WEIGHT)
    return g_strdup(
      graft_format_double(field == REPEATS ? concept->repeats : concept->weight).text);
  if (*place == NULL)
    return g_strdup("");
  return is_path(field) ? graft_short_path(*place) : g_strdup(*place);
}

static GtkWidget *
new_field(GraftConceptPanel *self, Field field)
{
  g_autofree char *text = format_field(self->concept, field),
                  *name = g_strconcat("concept-", fields[field].key, NULL);
  const char *placeholder = fields[field].placeholder;
  GtkWidget *entry =
    g_object_new(GTK_TYPE_ENTRY, "name", name, "text", text, "width-chars", 6, "hexpand", TRUE,
                 "placeholder-text", placeholder != NULL ? _(placeholder) : NULL, NULL);
  GtkWidget *line = graft_hbox(6, graft_named(entry, _(fields[field].label)), NULL);

  self->entries[field] = graft_on(entry, "changed", on_edited, self);
  if (is_path(field)) {
    GtkWidget *button = field == CAPTIONS
                          ? graft_icon_button("document-open-symbolic", _("Choose a File"), NULL)
                          : graft_icon_button("folder-open-symbolic", _("Choose a Folder"), NULL);
    gtk_box_append(GTK_BOX(line), graft_on(button, "clicked", browse, entry));
  }
  return graft_vbox(3, graft_line(_(fields[field].label), "caption dim-label"), line, NULL);
}

/* A preset or an import may give these. They are kept as they are. */
static GtkWidget *
new_further_references(const GraftConcept *concept)
{
  GtkWidget *box = graft_vbox(3, NULL);

  for (char **folder = concept->more_references; *folder != NULL; folder++) {
    g_autofree char *shown = graft_short_path(*folder);
    g_autofree char *text = g_strdup_printf(_("Further reference images are in “%s”."), shown);

    gtk_box_append(GTK_BOX(box), graft_label(text, "caption dim-label"));
  }
  return box;
}

/* Takes @concept. */
static GraftConceptPanel *
add_panel(GraftConceptEditor *editor, GraftConcept *concept)
{
  GraftConceptPanel *self = g_object_new(g_type_from_name("GraftConceptPanel"), NULL);

  self->concept = concept;
  for (Field field = 0; field < N_FIELDS; field++)
    gtk_grid_attach(self->grid, new_field(self, field), fields[field].column, fields[field].row,
                    fields[field].width, 1);
  if (concept->more_references != NULL)
    gtk_grid_attach(self->grid, new_further_references(concept), 0, fields[REFERENCES].row + 1, 3,
                    1);
  gtk_check_button_set_active(GTK_CHECK_BUTTON(self->untriggered),
                              g_strcmp0(concept->trigger, "") == 0);
  gtk_check_button_set_active(GTK_CHECK_BUTTON(self->subfolders), !concept->is_flat);
  gtk_check_button_set_active(GTK_CHECK_BUTTON(self->regularisation), concept->is_regularisation);
  gtk_switch_set_active(GTK_SWITCH(self->enabled), !concept->is_off);
  graft_on(self->regularisation, "toggled", on_switched, self);
  graft_on(self->enabled, "notify::active", on_switched, self);
  graft_on(self->untriggered, "toggled", on_untriggered, self);
  graft_on(self->subfolders, "toggled", on_switched, self);
  gtk_box_append(GTK_BOX(editor->panels),
                 graft_view_bind(self, editor->view.queue, editor->view.draft));
  return self;
}

static void
add_folder(gpointer owner, const char *folder)
{
  GraftConceptEditor *editor = owner;
  GraftConceptPanel *panel = add_panel(editor, graft_concept_new(folder));

  commit(editor->panels, editor->view.draft);
  gtk_widget_grab_focus(panel->entries[REPEATS]);
}

static void
choose_folder(GraftConceptEditor *editor)
{
  graft_choose(editor, GRAFT_CHOOSE_FOLDER, _("Dataset Folder"), NULL, add_folder);
}

static void
show_editor(GtkWidget *button, GraftDraft *draft)
{
  GraftConceptEditor *editor = graft_view_new("GraftConceptEditor", draft->queue, draft);

  for (char **line = draft->options->concepts; *line != NULL; line++)
    add_panel(editor, graft_concept_parse(*line, NULL, NULL));
  if (g_hash_table_contains(draft->refused, "concept")) /* the text at fault went with its sheet */
    commit(editor->panels, draft);
  graft_sheet(button, _("Concepts"), graft_on_drop(GTK_WIDGET(editor), TRUE, add_folder, editor),
              680, 720);
}

static void
refresh_button(GtkButton *button, GraftDraft *draft)
{
  guint count = g_strv_length(draft->options->concepts);
  g_autofree char *label =
    count > 0 ? g_strdup_printf(ngettext("%u Conce_pt…", "%u Conce_pts…", count), count)
              : g_strdup(_("Conce_pts…"));

  gtk_button_set_label(button, label);
  graft_set_style(GTK_WIDGET(button), "error", graft_draft_problem(draft, "concept") != NULL);
}

GtkWidget *
graft_concept_button_bind(GtkWidget *button, GraftDraft *draft)
{
  g_object_set(button, "name", "concept", "use-underline", TRUE, "tooltip-text",
               _("Further Folders With Settings of Their Own"), NULL);
  g_signal_connect_object(button, "clicked", G_CALLBACK(show_editor), draft, 0);
  graft_on(draft, "changed", refresh_button, button);
  refresh_button(GTK_BUTTON(button), draft);
  return button;
}

static void
clear(GraftConceptPanel *self)
{
  graft_concept_free(self->concept);
  for (Field field = 0; field < N_FIELDS; field++)
    g_free(self->refusals[field]);
}

GRAFT_DEFINE_VIEW(GraftConceptPanel, "dataset/concept-panel.ui", NULL, refresh, clear)
{
  GRAFT_BIND_CHILDREN(GraftConceptPanel, title, count, untriggered, problem, grid, subfolders);
  GRAFT_BIND_CHILDREN(GraftConceptPanel, enabled, regularisation);
  GRAFT_BIND_CALLBACKS(remove_panel);
}

GRAFT_DEFINE_VIEW(GraftConceptEditor, "dataset/concept-editor.ui", NULL, NULL, NULL)
{
  GRAFT_BIND_CHILDREN(GraftConceptEditor, panels);
  GRAFT_BIND_CALLBACKS(choose_folder);
}
