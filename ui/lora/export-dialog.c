/* Choosing what an exported LoRA is like, with a preview of its size and its metadata. */
#include "lora/parts.h"
#include "thumbnail.h"

typedef struct {
  GraftView view;
  GtkWidget *form, *checkpoint_row, *checkpoint, *program, *precision;
  GtkWidget *title, *trigger, *author, *licence, *description;
  GtkWidget *cover_row, *thumbnail, *no_cover, *card, *strip;
  GtkWidget *metadata, *job_bar, *summary, *buttons, *comfyui;
  GtkWidget *origin;
  GArray *choices; /* GraftExportChoice; NULL until the dialog is filled in */
  GStringChunk *texts;
  const char *model, *cover, *output;
  gboolean has_own_cover; /* it no longer follows the checkpoint */
  json_t *previewed;      /* the metadata before the details are written, or NULL */
} GraftExportDialog;

/* In the order of the menus, and of the settings' enums. */
static const GraftTargetProgram programs[] = {GRAFT_PROGRAM_COMFYUI, GRAFT_PROGRAM_DIFFUSERS,
                                              GRAFT_PROGRAM_WEBUI};
static const GraftPrecision precisions[] = {GRAFT_PRECISION_FP16, GRAFT_PRECISION_BF16,
                                            GRAFT_PRECISION_FP32};

#define SELECTED(menu) gtk_drop_down_get_selected(GTK_DROP_DOWN(menu))
#define TEXT(entry) gtk_editable_get_text(GTK_EDITABLE(entry))
#define IS_ON(toggle) gtk_switch_get_active(GTK_SWITCH(toggle))

GraftPrecision
graft_export_precision(void)
{
  return precisions[g_settings_get_enum(graft_settings(), "export-precision")];
}

static const char *
keep(GraftExportDialog *self, const char *text)
{
  return text != NULL ? g_string_chunk_insert_const(self->texts, text) : NULL;
}

static const GraftExportChoice *
chosen(const GraftExportDialog *self)
{
  return &g_array_index(self->choices, GraftExportChoice, SELECTED(self->checkpoint));
}

static GraftLoraDetails
read_details(const GraftExportDialog *self)
{
  return (GraftLoraDetails){TEXT(self->title),       TEXT(self->author),  TEXT(self->licence),
                            TEXT(self->description), TEXT(self->trigger), IS_ON(self->strip)};
}

/* Without the details and the output. */
static GraftLoraJob *
new_job(const GraftExportDialog *self)
{
  GraftLoraJob *job = graft_lora_job_new();

  job->spare_model = graft_lora_job_text(job, self->model);
  job->package = (GraftLoraPackage){
    graft_lora_job_text(job, chosen(self)->path), .program = programs[SELECTED(self->program)],
    .precision = precisions[SELECTED(self->precision)],
    .cover = graft_lora_job_text(job, self->cover), .has_card = IS_ON(self->card)};
  return job;
}

static void
show_metadata(GraftExportDialog *self)
{
  if (self->choices == NULL)
    return;

  g_autoptr(json_t) metadata = json_copy(self->previewed);
  GraftLoraDetails details = read_details(self);

  if (metadata != NULL)
    graft_lora_details_write(&details, metadata);
  graft_metadata_show(self->metadata, metadata);
}

static void
show_preview(gpointer owner, GraftLoraJob *job)
{
  GraftExportDialog *self = owner;
  g_autofree char *summary = job->report != NULL ? graft_lora_describe(job->report) : NULL;

  json_decref(self->previewed);
  self->previewed = job->report != NULL ? json_incref(job->report->metadata) : NULL;
  graft_label_show(self->summary, summary);
  show_metadata(self);
}

static void
preview(GraftExportDialog *self)
{
  if (self->choices == NULL)
    return;
  gtk_widget_set_visible(self->comfyui, programs[SELECTED(self->program)] == GRAFT_PROGRAM_COMFYUI);
  graft_job_bar_start(self->job_bar, new_job(self), self, show_preview);
}

static void
set_cover(GraftExportDialog *self, const char *path)
{
  g_autofree char *name = path != NULL ? g_filename_display_basename(path) : NULL;

  self->cover = keep(self, path);
  adw_action_row_set_subtitle(ADW_ACTION_ROW(self->cover_row), name != NULL ? name : _("None"));
  graft_thumbnail_set_path(self->thumbnail, path);
  gtk_widget_set_visible(self->thumbnail, path != NULL);
  gtk_widget_set_visible(self->no_cover, path != NULL);
  preview(self);
}

static void
on_checkpoint_selected(GraftExportDialog *self)
{
  if (self->choices != NULL)
    set_cover(self, self->has_own_cover ? self->cover : chosen(self)->cover);
}

static void
on_cover_chosen(gpointer owner, const char *path)
{
  ((GraftExportDialog *) owner)->has_own_cover = TRUE;
  set_cover(owner, path);
}

static void
choose_cover(GraftExportDialog *self)
{
  graft_choose(self, GRAFT_CHOOSE_FILE, _("Cover image"), NULL, on_cover_chosen);
}

static void
remove_cover(GraftExportDialog *self)
{
  on_cover_chosen(self, NULL);
}

static void
remember_choices(const GraftExportDialog *self)
{
  GSettings *settings = graft_settings();

  g_settings_set_enum(settings, "export-program", (int) SELECTED(self->program));
  g_settings_set_enum(settings, "export-precision", (int) SELECTED(self->precision));
  g_settings_set_boolean(settings, "export-card", IS_ON(self->card));
  g_settings_set_boolean(settings, "export-strips-settings", IS_ON(self->strip));
}

static void
set_busy(GraftExportDialog *self, gboolean is_busy)
{
  gtk_widget_set_sensitive(self->form, !is_busy);
  gtk_widget_set_sensitive(self->buttons, !is_busy);
}

static void
on_written(gpointer owner, GraftLoraJob *job)
{
  GraftExportDialog *self = owner;

  set_busy(self, FALSE);
  if (job->report == NULL)
    return;

  g_autofree char *saved = graft_lora_job_describe_saved(job);
  remember_choices(self);
  if (graft_json_get_string(job->report->metadata, "graft.version") != NULL) { /* no stranger's */
    g_settings_set_string(graft_settings(), "export-author", TEXT(self->author));
    g_settings_set_string(graft_settings(), "export-licence", TEXT(self->licence));
  }
  graft_toast(self->origin, "%s", saved);
  gtk_window_close(GTK_WINDOW(gtk_widget_get_root(GTK_WIDGET(self))));
}

static void
write_package(GraftExportDialog *self, GraftLoraJob *job)
{
  GraftLoraDetails *details = &job->package.details;
  const char **texts[] = {&details->title, &details->author, &details->licence,
                          &details->description, &details->trigger};

  *details = read_details(self);
  for (gsize i = 0; i < G_N_ELEMENTS(texts); i++)
    *texts[i] = graft_lora_job_text(job, *texts[i]);
  set_busy(self, TRUE);
  graft_job_bar_start(self->job_bar, job, self, on_written);
}

static void
replace_output(gpointer owner, GtkWidget *extra)
{
  GraftExportDialog *self = owner;
  GraftLoraJob *job = new_job(self);

  job->package.output = graft_lora_job_text(job, self->output);
  job->package.overwrite = TRUE;
  write_package(self, job);
}

/* The file chooser has asked about @path alone. */
static void
on_output_chosen(gpointer owner, const char *path)
{
  GraftExportDialog *self = owner;
  g_autofree char *output = graft_with_lora_suffix(path);
  g_auto(GStrv) paths = graft_lora_package_list(&(GraftLoraPackage){
    chosen(self)->path, .cover = self->cover, .has_card = IS_ON(self->card), .output = output});

  self->output = keep(self, output);
  graft_ask_to_replace(self, (const char *const *) paths, path, replace_output);
}

static char *
suggest_name(const GraftExportDialog *self)
{
  g_autofree char *title = g_strstrip(g_strdelimit(g_strdup(TEXT(self->title)), "/", '-'));
  return g_strconcat(*title != '\0' ? title : "lora", chosen(self)->ending, NULL);
}

static void
choose_output(GraftExportDialog *self)
{
  g_autofree char *stem = suggest_name(self), *name = graft_with_lora_suffix(stem);

  graft_choose(self, GRAFT_CHOOSE_NEW_FILE, _("Export LoRA"), name, on_output_chosen);
}

static void
on_comfyui_found(gpointer owner, const char *loras)
{
  GraftLoraJob *job = new_job(owner);
  g_autofree char *name = suggest_name(owner);

  graft_lora_job_name_output(job, loras, name);
  write_package(owner, job);
}

static void
copy_to_comfyui(GraftExportDialog *self)
{
  graft_find_comfyui_loras(GTK_WIDGET(self), on_comfyui_found);
}

static void
fill_in(GraftExportDialog *self, GraftLoraDetails details)
{
  GSettings *settings = graft_settings();
  const struct {
    GtkWidget *entry;
    const char *text;
  } fields[] = {{self->title, details.title},
                {self->trigger, details.trigger},
                {self->author, details.author},
                {self->licence, details.licence},
                {self->description, details.description}};

  for (gsize i = 0; i < G_N_ELEMENTS(fields); i++) {
    g_autofree char *valid = g_utf8_make_valid(fields[i].text != NULL ? fields[i].text : "", -1);
    gtk_editable_set_text(GTK_EDITABLE(fields[i].entry), valid);
  }
  g_object_set(self->program, "selected", g_settings_get_enum(settings, "export-program"), NULL);
  g_object_set(self->precision, "selected", g_settings_get_enum(settings, "export-precision"),
               NULL);
  g_object_set(self->card, "active", g_settings_get_boolean(settings, "export-card"), NULL);
  g_object_set(self->strip, "active", g_settings_get_boolean(settings, "export-strips-settings"),
               NULL);
}

void
graft_show_export_dialog(GtkWidget *parent, const GraftExportChoice *choices, guint count,
                         GraftLoraDetails details, const char *model)
{
  GraftExportDialog *self = graft_view_new("GraftExportDialog", NULL, NULL);
  GArray *kept = g_array_new(FALSE, FALSE, sizeof *choices);

  self->origin = parent; /* whose window takes this one along when it goes */
  self->texts = g_string_chunk_new(1024);
  self->model = keep(self, model);
  for (const GraftExportChoice *choice = choices; choice < choices + count; choice++) {
    GraftExportChoice copy = {NULL, keep(self, choice->path), keep(self, choice->ending),
                              keep(self, choice->cover)};

    g_array_append_val(kept, copy);
    gtk_string_list_append(
      GTK_STRING_LIST(gtk_drop_down_get_model(GTK_DROP_DOWN(self->checkpoint))),
      choice->title != NULL ? choice->title : "");
  }
  gtk_widget_set_visible(self->checkpoint_row, choices->title != NULL);
  fill_in(self, details);
  self->choices = kept;
  on_checkpoint_selected(self);
  graft_on_drop(GTK_WIDGET(self), FALSE, on_cover_chosen, self);
  graft_sheet(parent, _("Export LoRA"), GTK_WIDGET(self), 620, 860);
}

static void
release_json(json_t *value)
{
  json_decref(value);
}

GRAFT_DEFINE_VIEW(GraftExportDialog, "lora/export-dialog.ui", NULL, NULL, NULL)
{
  GRAFT_BIND_CHILDREN(GraftExportDialog, form, checkpoint_row, checkpoint, program, precision);
  GRAFT_BIND_CHILDREN(GraftExportDialog, title, trigger, author, licence, description);
  GRAFT_BIND_CHILDREN(GraftExportDialog, cover_row, thumbnail, no_cover, card, strip);
  GRAFT_BIND_CHILDREN(GraftExportDialog, metadata, job_bar, summary, buttons, comfyui);
  GRAFT_BIND_CALLBACKS(on_checkpoint_selected, preview, show_metadata, choose_cover, remove_cover);
  GRAFT_BIND_CALLBACKS(copy_to_comfyui, choose_output);
  GRAFT_OWN(GraftExportDialog, choices, g_array_unref);
  GRAFT_OWN(GraftExportDialog, texts, g_string_chunk_free);
  GRAFT_OWN(GraftExportDialog, previewed, release_json);
}
