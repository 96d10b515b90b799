/* The LoRA tools and the export dialog, and what they share. */
#pragma once

#include "lora-tools/package.h"
#include "view.h"

/* job.c: one call of the LoRA tools on another thread. It makes the package if that has an input,
 * or else the edit if that has, or else it inspects a file. */
typedef struct GraftLoraJob GraftLoraJob;
typedef void (*GraftLoraJobDone)(gpointer owner, GraftLoraJob *job);

struct GraftLoraJob {
  GraftLoraPackage package;
  const char *spare_model; /* or NULL; the package gets it only if it needs a model */
  GraftLoraEdit edit;
  const char *inspected; /* with the edit's hints */

  GraftLoraReport *report; /* once it is done, this or the error is set */
  GError *error;
  GString *notices;

  GraftProgress progress; /* the rest is private */
  int phase, permille;    /* atomic */
  GPtrArray *kept;
  GCancellable *pending;
  gpointer owner;
  GraftLoraJobDone done;
};

GraftLoraJob *graft_lora_job_new(void);

/* Returns @memory, which is freed with the job. */
gpointer graft_lora_job_keep(GraftLoraJob *job, gpointer memory);
#define graft_lora_job_text(job, text) graft_lora_job_keep(job, g_strdup(text))

/* Takes @job, which lasts until @done has returned. It is abandoned when @owner, an object, goes.
 */
void graft_lora_job_start(GraftLoraJob *job, gpointer owner, GraftLoraJobDone done);
void graft_lora_job_abandon(GraftLoraJob *job); /* stops it, without a call of its done() */

/* "Saved …", with the files that it has written. */
char *graft_lora_job_describe_saved(const GraftLoraJob *job);

/* job-bar.c: shows a job's progress with a button to cancel it, and then its error or notices. A
 * new job replaces the one before, and NULL only clears the bar. */
void graft_job_bar_start(GtkWidget *bar, GraftLoraJob *job, gpointer owner, GraftLoraJobDone done);

/* report.c */
char *graft_lora_describe(const GraftLoraReport *report);    /* in a line */
void graft_metadata_show(GtkWidget *list, json_t *metadata); /* a list box; NULL empties it */

/* block-list.c: a strength for each block of @reports. A change activates "tools.preview". */
void graft_block_list_fill(GtkWidget *list, const GPtrArray *reports);
void graft_block_list_show(GtkWidget *list, const GraftLoraReport *result); /* may be NULL */
char *graft_block_list_text(GtkWidget *list); /* as an edit takes it; NULL if all are 1 */
GtkWidget *graft_strength_button(const char *name, const char *accessible_name);
double graft_strength_of(GtkWidget *button);

/* tools.c */
void graft_show_lora_tools(GtkWidget *parent);

/* export-dialog.c */
typedef struct {
  const char *title; /* NULL for a lone file that is no checkpoint */
  const char *path;
  const char *ending; /* of the file's name, after the LoRA's: "-250" */
  const char *cover;  /* or NULL */
} GraftExportChoice;

/* It offers the first of @choices. @model may be NULL. Its toast goes to @parent. */
void graft_show_export_dialog(GtkWidget *parent, const GraftExportChoice *choices, guint count,
                              GraftLoraDetails details, const char *model);

/* What the dialog was last told. */
GraftPrecision graft_export_precision(void);

/* destination.c */
char *graft_with_lora_suffix(const char *name);

/* Calls @confirmed, after asking if any of @paths exists other than the one that is @granted. */
void graft_ask_to_replace(gpointer owner, const char *const *paths, const char *granted,
                          void (*confirmed)(gpointer owner, GtkWidget *extra));

/* Calls @found with ComfyUI's folder of LoRAs, after asking for it if need be. */
void graft_find_comfyui_loras(GtkWidget *owner, GraftChosen found);

/* Remembers @folder as ComfyUI's, or tells @owner's window that it is not. */
gboolean graft_set_comfyui_folder(GtkWidget *owner, const char *folder);
char *graft_comfyui_folder(void); /* or NULL */

/* Gives the job's package an output in @folder, with a number after @name if that is taken. */
void graft_lora_job_name_output(GraftLoraJob *job, const char *folder, const char *name);
