/* Finding, recognising and loading a model. */
#pragma once

#include "models/model.h"

/* Stands for the model that ships with Graft. */
#define GRAFT_PRACTICE_MODEL "practice"

/* Each is a folder, a single file, a hub id or GRAFT_PRACTICE_MODEL. Only the model is required. */
typedef struct {
  const char *model, *text_encoder, *vae;
  GraftOverrides overrides;
  const char *tokenizer; /* never a single file */
  const char *image_encoder, *text_encoder_2;
  const char *variant; /* a name, or NULL to go by the files */

  /* If not NULL, only the denoiser and its scheduler are loaded. The other networks are borrowed
   * from this model, which must be of the same family, and there is no tokenizer. */
  const GraftModel *lender;

  GraftStorage storage; /* of the large matrices of all networks but the VAE */
} GraftModelSource;

typedef enum {
  GRAFT_LOAD_ALL,
  GRAFT_LOAD_SHAPES,  /* config files, and weights only if they are on disk: enough to plan */
  GRAFT_LOAD_TEXT,    /* the same and the tokenizer */
  GRAFT_LOAD_HEADERS, /* the same and the headers of all other weights: enough to check them */
} GraftLoadDepth;

/* Every tensor of a model that this returns has been found, in the right shape. */
GraftModel *graft_model_open(GraftModelSource source, GraftLoadDepth depth,
                             const GraftProgress *progress, GError **error);

/* The variants that a single file could be, or NULL. With them comes the @reason for a guess. */
const GraftVariant *graft_model_list_variants(const char *path, char **reason);

/* The family that a single file's denoiser belongs to, or NULL. It needs no other part. */
const GraftFamily *graft_model_family_of_file(const char *path);
