/* LoRA files, in the layouts that ComfyUI, diffusers and other trainers have. */
#pragma once

#include "train/setup/setup.h"

/* What peft saves. Only the config has the alpha. */
#define GRAFT_PEFT_WEIGHTS "adapter_model.safetensors"
#define GRAFT_PEFT_CONFIG "adapter_config.json"

/* Metadata that marks a DoRA's magnitudes as being over the plain weight's lengths. */
#define GRAFT_MAGNITUDES_KEY "graft.magnitudes"
#define GRAFT_MAGNITUDES_OVER_BASE "over-base"

/* export.c: whether a run's files have kohya's layout rather than diffusers'. */
gboolean graft_lora_has_kohya_layout(const GraftOptions *options, const GraftModel *model);

/* A layer of the run's LoRA that ComfyUI would not find under diffusers' name, or NULL. */
const GraftLayer *graft_lora_find_native_only(const GraftSetup *setup);

/* Whether no layout has a key for @adapter, so that it gets ComfyUI's in all of them. */
gboolean graft_adapter_needs_comfy_name(const GraftModel *model, const GraftAdapter *adapter);

/* Saves the masters or their average as they are after @step, and what was carried over from
 * --init-lora. The metadata has no date and no local path, so equal recipes give equal files. */
gboolean graft_checkpoint_save_lora(const GraftSetup *setup, int step, const char *path,
                                    GError **error);

char *graft_lora_file_read_metadata(const char *path, const char *key); /* or NULL */

/* The steps that the LoRA at @path says it was trained for, or −1. */
int graft_lora_file_read_steps(const char *path);

/* Sets the options that the LoRA at @path was trained with. While it lies in its run folder, that
 * includes where the images are. */
gboolean graft_run_load_from_lora(GraftOptions *options, const char *path, GError **error);

/* The local path of a LoRA. @source is a file, OWNER/NAME/FILE on the hub, or a folder or hub id
 * that holds one LoRA. */
char *graft_lora_file_find(const char *source, const GraftProgress *progress, GError **error);

/* bind.c: the adapters in @path with their values, scaled by @strength. @skipped, if not
 * NULL, counts those on layers of a text encoder that @model never runs. */
GraftLora *graft_lora_load(const char *path, const GraftModel *model, double strength,
                           guint *skipped, GError **error);
