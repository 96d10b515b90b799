/* A model as some makers publish it: one config.json, and all of its networks under their native
 * names in one model.safetensors or its shards. */
#pragma once

#include "models/model.h"

struct GraftNativeCheckpoint {
  const char *model_type; /* in its config.json */
  const char *tokenizers; /* on the hub, unless the native checkpoint has a folder “tokenizer” */

  const char *prefixes[GRAFT_MAX_NETWORKS]; /* of each network's keys */

  /* Writes the @network's config in diffusers' terms, from the checkpoint's @whole one and from the
   * shapes of the weights. Those are NULL if they are not on disk. */
  void (*describe)(const GraftConfig *whole, const GraftNetwork *network,
                   GraftConfigInference inference);

  /* What the config.json beside an adapter of its makers says of the scale; NaN if nothing. */
  double (*read_scale)(const json_t *config);
};

/* Gives the model's own networks their configs and weights. Its index is the checkpoint's config.
 * Unless it @needs_weights, those that are not on disk are left out. */
gboolean graft_native_checkpoint_open(GraftModel *model, GraftRepository *repository,
                                      gboolean needs_weights, GError **error);
