/* What a run loads besides its model: a LoRA to start from, a frozen one to train with, and what
 * is only used to generate samples. */
#pragma once

#include "models/loader.h"
#include "options/options.h"

/* Each is NULL unless the options ask for it. */
typedef struct {
  GraftLora *carried; /* the layers of --init-lora that cannot be trained, which stay as they are */
  GraftLora *training; /* applies to the loss alone */
  GraftLora *preview;  /* applies to samples alone */
  GraftModel *preview_model;
  GPtrArray *notices; /* on how the LoRAs were taken */
  char *statistics;   /* of the dataset that --init-lora was trained on, if the file says */
} GraftExtras;

/* Loads all but the LoRA to start from. A preview model settles the options for sampling. */
gboolean graft_extras_open(GraftExtras *extras, GraftOptions *options, const GraftModel *model,
                           GraftLoadDepth depth, const GraftProgress *progress, GError **error);
/* Checks the preview model's tensors, before its weights or those of @model are downloaded. */
gboolean graft_extras_check_headers(const GraftExtras *extras, const GraftOptions *options,
                                    const GraftModel *model, const GraftProgress *progress,
                                    GError **error);
void graft_extras_clear(GraftExtras *extras);

/* Whether a run's LoRAs have kohya's layout rather than diffusers'. */
gboolean graft_lora_has_kohya_layout(const GraftOptions *options, const GraftModel *model);

/* Bytes of the frozen LoRAs in RAM. */
guint64 graft_extras_size(const GraftExtras *extras);

/* lora-start.c: the LoRA to train, which has values only if it starts from --init-lora. Settles
 * the kind, the layers, the rank and the alpha. */
GraftLora *graft_extras_start_lora(GraftExtras *extras, GraftOptions *options,
                                   const GraftModel *model, gboolean has_references,
                                   const GraftProgress *progress, GError **error);
