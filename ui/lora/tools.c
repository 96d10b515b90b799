/* Inspecting, converting, merging and resizing are one page, as they are one operation. Each change
 * is tried out, so that the page shows the result before it is saved. */
#include "base/file.h"
#include "base/format.h"
#include "lora/parts.h"

#define PAUSE_MILLISECONDS 300 /* after a change, before it is tried out */

typedef struct {
  GraftView view;
  GtkWidget *form, *empty, *editor, *inputs, *rank, *layout, *precision;
  GtkWidget *family_row, *family, *model, *blocks, *metadata, *job_bar, *summary, *save;
  GPtrArray *files; /* File */
  char *output;
  guint timer;
} GraftLoraTools;

typedef struct {
  GraftLoraTools *tools;
  char *path;
  GtkWidget *row, *strength, *export;
  GraftLoraJob *job;       /* while it is inspected */
  GraftLoraReport *report; /* or NULL */
} File;

/* The menus are in the order of GraftLayout and GraftPrecision. */
#define SELECTED(menu) gtk_drop_down_get_selected(GTK_DROP_DOWN(menu))
#define TEXT(entry) gtk_editable_get_text(GTK_EDITABLE(entry))

static void
file_free(gpointer data)
{
  File *file = data;

  g_clear_pointer(&file->job, graft_lora_job_abandon);
  g_clear_pointer(&file->report, graft_lora_report_free);
  g_free(file->path);
  g_free(file);
}

static GtkStringList *
families_of(const GraftLoraTools *self)
{
  return GTK_STRING_LIST(gtk_drop_down_get_model(GTK_DROP_DOWN(self->family)));
}

static GraftLoraJob *
new_job(const GraftLoraTools *self)
{
  GraftLoraJob *job = graft_lora_job_new();
  const char *model = TEXT(self->model);

  if (*model != '\0')
    job->edit.hints.model =
      graft_lora_job_keep(job, *model == '~' ? graft_path_resolve(model, NULL) : g_strdup(model));
  if (SELECTED(self->family) > 0)
    job->edit.hints.family = graft_lora_job_text(
      job, gtk_string_list_get_string(families_of(self), SELECTED(self->family)));
  return job;
}

/* 0 for the exact change, and −1 if it is no rank. */
static int
read_rank(const GraftLoraTools *self)
{
  return *TEXT(self->rank) != '\0' ? graft_parse_count(TEXT(self->rank)) : 0;
}

static GraftLoraJob *
new_edit(const GraftLoraTools *self)
{
  GraftLoraJob *job = new_job(self);
  const char **paths = graft_lora_job_keep(job, g_new0(char *, self->files->len + 1));
  double *strengths = graft_lora_job_keep(job, g_new(double, self->files->len));

  for (guint i = 0; i < self->files->len; i++) {
    const File *file = self->files->pdata[i];

    paths[i] = graft_lora_job_text(job, file->path);
    strengths[i] = graft_strength_of(file->strength);
    if (strengths[i] != 1)
      job->edit.strengths = strengths;
  }
  job->edit.inputs = paths;
  job->edit.blocks = graft_lora_job_keep(job, graft_block_list_text(self->blocks));
  job->edit.rank = read_rank(self);
  job->edit.layout = SELECTED(self->layout);
  job->edit.precision = SELECTED(self->precision);
  return job;
}

static void
show_result(GraftLoraTools *self, const GraftLoraReport *report)
{
  g_autofree char *summary = report != NULL ? graft_lora_describe(report) : NULL;

  graft_label_show(self->summary, summary);
  if (report != NULL && report->lost > 0)
    graft_label_printf(self->summary, _("%s\nResizing loses %.1f%% of the change."), summary,
                       100 * graft_lora_relative_error(report->norm, report->lost));
  graft_block_list_show(self->blocks, report);
  graft_metadata_show(self->metadata, report != NULL ? report->metadata : NULL);
}

static void
on_edited(gpointer owner, GraftLoraJob *job)
{
  GraftLoraTools *self = owner;

  gtk_widget_set_sensitive(self->form, TRUE);
  gtk_widget_set_sensitive(self->save, TRUE);
  if (job->report != NULL || job->edit.output == NULL)
    show_result(self, job->report);
  if (job->error != NULL && g_strcmp0(graft_error_get_option(job->error), "model") == 0)
    gtk_widget_set_visible(self->model, TRUE);
  if (job->report != NULL && job->edit.output != NULL) {
    g_autofree char *saved = graft_lora_job_describe_saved(job);
    graft_toast(self->form, "%s", saved);
  }
}

static gboolean
preview(gpointer data)
{
  GraftLoraTools *self = data;

  self->timer = 0;
  graft_job_bar_start(self->job_bar, new_edit(self), self, on_edited);
  return G_SOURCE_REMOVE;
}

static void
preview_soon(GraftLoraTools *self)
{
  if (self->files == NULL)
    return;

  gboolean is_ready = self->files->len > 0 && read_rank(self) >= 0;
  GRAFT_FOR_EACH (const File, file, self->files)
    is_ready = is_ready && file->report != NULL;
  graft_set_style(self->rank, "error", read_rank(self) < 0);
  gtk_widget_set_sensitive(self->save, is_ready);
  g_clear_handle_id(&self->timer, g_source_remove);
  graft_job_bar_start(self->job_bar, NULL, NULL, NULL);
  graft_label_show(self->summary, NULL);
  if (is_ready)
    self->timer = g_timeout_add(PAUSE_MILLISECONDS, preview, self);
  else
    show_result(self, NULL);
}

static void
on_files_changed(GraftLoraTools *self)
{
  g_autoptr(GPtrArray) reports = g_ptr_array_new();

  GRAFT_FOR_EACH (const File, file, self->files)
    if (file->report != NULL)
      g_ptr_array_add(reports, file->report);
  graft_block_list_fill(self->blocks, reports);
  gtk_widget_set_visible(self->empty, self->files->len == 0);
  gtk_widget_set_visible(self->editor, self->files->len > 0);
  preview_soon(self);
}

/* The rows that only some files need. */
static void
offer_hints(GraftLoraTools *self, const GraftLoraReport *report)
{
  if (g_str_equal(report->type, "dora"))
    gtk_widget_set_visible(self->model, TRUE);
  if (g_strv_length(report->families) < 2 || SELECTED(self->family) > 0)
    return;
  gtk_string_list_splice(families_of(self), 1,
                         g_list_model_get_n_items(G_LIST_MODEL(families_of(self))) - 1,
                         (const char *const *) report->families);
  gtk_widget_set_visible(self->family_row, TRUE);
}

static void
on_inspected(gpointer row, GraftLoraJob *job)
{
  File *file = g_object_get_data(row, "file");
  g_autofree char *text =
    job->report != NULL ? graft_lora_describe(job->report) : graft_name_fields(job->error->message);

  file->job = NULL;
  file->report = g_steal_pointer(&job->report);
  adw_action_row_set_subtitle(row, text);
  graft_set_style(row, "error", file->report == NULL);
  gtk_widget_set_sensitive(file->export, file->report != NULL);
  if (file->report != NULL)
    offer_hints(file->tools, file->report);
  on_files_changed(file->tools);
}

static void
inspect(File *file)
{
  g_clear_pointer(&file->job, graft_lora_job_abandon);
  g_clear_pointer(&file->report, graft_lora_report_free);
  adw_action_row_set_subtitle(ADW_ACTION_ROW(file->row), _("Reading…"));
  gtk_widget_set_sensitive(file->export, FALSE);
  file->job = new_job(file->tools);
  file->job->inspected = graft_lora_job_text(file->job, file->path);
  graft_lora_job_start(file->job, file->row, on_inspected);
}

static void
inspect_all(GraftLoraTools *self)
{
  for (guint i = 0; self->files != NULL && i < self->files->len; i++)
    inspect(self->files->pdata[i]);
  preview_soon(self);
}

static void
remove_file(File *file)
{
  GraftLoraTools *self = file->tools;
  GtkWidget *row = file->row;

  g_ptr_array_remove(self->files, file);
  gtk_list_box_remove(GTK_LIST_BOX(self->inputs), row);
  if (self->files->len == 0) { /* the hints were about those files */
    gtk_editable_set_text(GTK_EDITABLE(self->model), "");
    gtk_drop_down_set_selected(GTK_DROP_DOWN(self->family), 0);
    gtk_widget_set_visible(self->model, FALSE);
    gtk_widget_set_visible(self->family_row, FALSE);
  }
  on_files_changed(self);
}

static char *
stem_of(const File *file)
{
  char *name = g_filename_display_basename(file->path);

  if (g_str_has_suffix(name, ".safetensors"))
    *strrchr(name, '.') = '\0';
  return name;
}

static void
export_file(File *file)
{
  GraftLoraDetails details = graft_lora_details_read(file->report->metadata);
  g_autofree char *stem = stem_of(file);
  const char *model = TEXT(file->tools->model);

  details.title = details.title != NULL ? details.title : stem;
  graft_show_export_dialog(file->tools->form,
                           &(GraftExportChoice){.path = file->path, .ending = ""}, 1, details,
                           *model != '\0' ? model : NULL);
}

static GtkWidget *
add_button(File *file, const char *icon, const char *tooltip, void (*clicked)(File *file))
{
  GtkWidget *button = graft_styled(graft_icon_button(icon, tooltip, NULL), "flat");

  g_signal_connect_swapped(button, "clicked", G_CALLBACK(clicked), file);
  adw_action_row_add_suffix(ADW_ACTION_ROW(file->row), button);
  return button;
}

static void
add_file(gpointer owner, const char *path)
{
  GraftLoraTools *self = owner;
  g_autofree char *name = g_filename_display_basename(path);

  if (!gtk_widget_get_sensitive(self->form)) /* it is saving */
    return;

  File *file = g_memdup2(&(File){self, g_strdup(path), graft_row(name, NULL),
                                 .strength = graft_strength_button("lora-strength", _("Strength"))},
                         sizeof(File));
  adw_action_row_add_suffix(ADW_ACTION_ROW(file->row), file->strength);
  file->export = add_button(file, "document-send-symbolic", _("Export LoRA"), export_file);
  add_button(file, "window-close-symbolic", _("Remove"), remove_file);
  g_object_set_data(G_OBJECT(file->row), "file", file);
  g_ptr_array_add(self->files, file);
  gtk_list_box_append(GTK_LIST_BOX(self->inputs), file->row);
  inspect(file);
  on_files_changed(self);
}

static gboolean
on_dropped(GraftLoraTools *self, const GValue *files)
{
  for (const GSList *link = g_value_get_boxed(files); link != NULL; link = link->next)
    if (g_file_peek_path(link->data) != NULL)
      add_file(self, g_file_peek_path(link->data));
  return TRUE;
}

static void
choose_input(GraftLoraTools *self)
{
  graft_choose(self, GRAFT_CHOOSE_FILE, _("LoRA"), NULL, add_file);
}

static void
on_model_chosen(gpointer owner, const char *path)
{
  gtk_editable_set_text(GTK_EDITABLE(((GraftLoraTools *) owner)->model), path);
  inspect_all(owner);
}

static void
choose_model_file(GraftLoraTools *self)
{
  graft_choose(self, GRAFT_CHOOSE_FILE, _("Base model"), NULL, on_model_chosen);
}

static void
choose_model_folder(GraftLoraTools *self)
{
  graft_choose(self, GRAFT_CHOOSE_FOLDER, _("Base model"), NULL, on_model_chosen);
}

static void
save(gpointer owner, GtkWidget *extra)
{
  GraftLoraTools *self = owner;
  GraftLoraJob *job = new_edit(self);

  job->edit.output = graft_lora_job_text(job, self->output);
  job->edit.overwrite = TRUE;
  gtk_widget_set_sensitive(self->form, FALSE);
  gtk_widget_set_sensitive(self->save, FALSE);
  g_clear_handle_id(&self->timer, g_source_remove);
  graft_job_bar_start(self->job_bar, job, self, on_edited);
}

static void
on_output_chosen(gpointer owner, const char *path)
{
  GraftLoraTools *self = owner;

  g_free(self->output);
  self->output = graft_with_lora_suffix(path);
  graft_ask_to_replace(self, GRAFT_STRINGS(self->output), path, save);
}

static void
choose_output(GraftLoraTools *self)
{
  g_autofree char *stem = stem_of(self->files->pdata[0]);
  g_autofree char *name = g_strdup_printf("%s-%s.safetensors", stem,
                                          self->files->len > 1  ? "merged"
                                          : read_rank(self) > 0 ? "resized"
                                                                : "converted");

  graft_choose(self, GRAFT_CHOOSE_NEW_FILE, _("Save the Result"), name, on_output_chosen);
}

void
graft_show_lora_tools(GtkWidget *parent)
{
  GraftLoraTools *self = graft_view_new("GraftLoraTools", NULL, NULL);
  GtkDropTarget *target = gtk_drop_target_new(GDK_TYPE_FILE_LIST, GDK_ACTION_COPY);

  gtk_string_list_append(families_of(self), _("Automatic"));
  self->files = g_ptr_array_new_with_free_func(file_free);
  gtk_widget_add_controller(GTK_WIDGET(self), graft_on(target, "drop", on_dropped, self));
  on_files_changed(self);
  graft_sheet(parent, _("LoRA Tools"), GTK_WIDGET(self), 760, 860);
}

/* A strength that loses the focus as the page goes may still ask for a preview. */
static void
clear(GraftLoraTools *self)
{
  g_clear_handle_id(&self->timer, g_source_remove);
  g_clear_pointer(&self->files, g_ptr_array_unref);
}

GRAFT_DEFINE_VIEW(GraftLoraTools, "lora/tools.ui", NULL, NULL, clear)
{
  GRAFT_BIND_CHILDREN(GraftLoraTools, form, empty, editor, inputs, rank, layout);
  GRAFT_BIND_CHILDREN(GraftLoraTools, precision, family_row, family, model, blocks, metadata);
  GRAFT_BIND_CHILDREN(GraftLoraTools, job_bar, summary, save);
  GRAFT_BIND_CALLBACKS(choose_input, preview_soon, inspect_all, choose_model_file);
  GRAFT_BIND_CALLBACKS(choose_model_folder, choose_output);
  GRAFT_ADD_ACTION("tools.preview", preview_soon, NULL);
  GRAFT_OWN(GraftLoraTools, output, g_free);
}
