/* A model as some makers publish it: one config.json, and all of its networks under their native
 * names in one model.safetensors or its shards. */
#pragma once

#include "models/single-file.h"

struct GraftNativeCheckpoint {
  const char *model_type; /* in its config.json */
  const char *tokenizers; /* on the hub, unless the native checkpoint has a folder “tokenizer” */

  struct {
    const char *prefix; /* of its tensors' names */
    const GraftNetworkFile *network;
  } parts[GRAFT_N_PARTS];

  /* Writes @part's config in diffusers' terms, from the native checkpoint's @whole one and from the
   * shapes of the weights. Those are NULL if they are not on disk. */
  void (*describe)(const GraftConfig *whole, GraftNetworkRole part, GraftConfigInference measure);

  /* What the config.json beside an adapter of its makers says of the scale; NaN if nothing. */
  double (*read_scale)(const json_t *config);
};

/* The family whose native checkpoint has this @config, or NULL. */
const GraftFamily *graft_native_checkpoint_recognise(const GraftConfig *config);

/* Gives the parts of @model from the @first on their configs and weights. Its index is the native
 * checkpoint's config. Unless it @needs_weights, those that are not on disk are left out. */
gboolean graft_native_checkpoint_open(GraftModel *model, GraftRepository *repository,
                                      GraftNetworkRole first, gboolean needs_weights,
                                      GError **error);
