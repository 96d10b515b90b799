/* LoRA files with kohya's key names, which ComfyUI, diffusers and the web UIs all read. */
#pragma once

#include "train/options.h"
#include "train/pipeline.h"

/* Saves the masters as they are after @step. The metadata has no date and no local path, so equal
 * recipes give equal files. */
gboolean graft_lora_file_save(GraftPipeline *pipeline, const GraftOptions *options, int step,
                              const char *path, GError **error);

/* The steps that the LoRA at @path says it was trained for, or −1. */
int graft_lora_file_read_steps(const char *path);

/* Sets the options that the LoRA at @path was trained with. While it lies in its run folder, that
 * includes where the pictures are. */
gboolean graft_lora_file_read_recipe(GraftOptions *options, const char *path, GError **error);

/* The adapters in @path, scaled by @strength, and in @values what the bank should hold. */
GraftLora *graft_lora_file_load(const char *path, const GraftModel *model, double strength,
                                float **values, GError **error);
