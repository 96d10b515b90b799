/* The folder of one run: who may write there, and what its files are called. */
#pragma once

#include "options/options.h"

#define GRAFT_RUN_PRESET "preset.graft"
#define GRAFT_RUN_PROMPTS "samples/prompts.jsonl"
#define GRAFT_RUN_BEST "checkpoints/best.safetensors" /* the LoRA of the lowest validation loss */
#define GRAFT_RUN_CLASS_IMAGES "class-images"         /* generated regularisation images */
#define GRAFT_RUN_POLICY "policy"                     /* the folder for a robot's server */

/* Holds a run folder against other runs. */
typedef struct GraftRunLock GraftRunLock;

/* Makes options->output. It refuses one that is in use, one that holds a run unless resuming, and
 * one that holds none if so. Freeing the lock removes a new folder that is still empty. */
GraftRunLock *graft_run_lock_new(const GraftOptions *options, GError **error);
void graft_run_lock_free(GraftRunLock *lock);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftRunLock, graft_run_lock_free)

/* Where the locked folder is now, if that is no longer options->output; otherwise NULL. One that
 * was removed or put in the trash is made again, beside its old place if another run has taken
 * that. */
char *graft_run_lock_follow(GraftRunLock *lock, const GraftOptions *options);

gboolean graft_run_exists(const GraftOptions *options);

/* Sets the options that the run in @folder was last started with. */
gboolean graft_run_load(GraftOptions *options, const char *folder, GError **error);

/* Sets those that the LoRA at @path was trained with. While it lies in its run folder, that
 * includes where the dataset is. */
gboolean graft_run_load_from_lora(GraftOptions *options, const char *path, GError **error);

/* Writes the preset and makes the subfolders. From here on the folder holds a run. */
gboolean graft_run_begin(const GraftOptions *options, GError **error);

/* Whether it still has what that made. */
gboolean graft_run_is_intact(const GraftOptions *options);

char *graft_run_lora_path(const GraftOptions *options);
char *graft_run_checkpoint_path(const GraftOptions *options, int step); /* a LoRA */
char *graft_run_state_path(const GraftOptions *options, int step);      /* what resuming needs */
char *graft_run_source_path(const GraftOptions *options, int index);    /* of an edit's samples */
char *graft_run_sample_path(const GraftOptions *options, int step, int index);

/* The files of graft_run_source_path() that exist. */
GStrv graft_run_list_sources(const GraftOptions *options);

/* The steps that have a file ending in @suffix among the checkpoints, in rising order. */
GArray *graft_run_list_steps(const GraftOptions *options, const char *suffix);

/* Notes in samples/prompts.jsonl the prompt of a sample. */
gboolean graft_run_note_sample(const GraftOptions *options, int step, int index, const char *prompt,
                               GError **error);
