/* Finding, recognising and loading a model. */
#pragma once

#include "models/family.h"

/* Stands for the model that ships with Graft. */
#define GRAFT_PRACTICE_MODEL "practice"

/* Each is a folder, a single file, a hub id or GRAFT_PRACTICE_MODEL. All but the first may be NULL.
 */
typedef struct {
  const char *model, *text_encoder, *vae;
  GraftOverrides overrides;
  const char *tokenizer; /* never a single file */
  const char *image_encoder;
  const char *variant; /* a name, or NULL to go by the files */

  /* If not NULL, only the denoiser and its sampler are loaded. The other parts are borrowed from
   * this model, which must be of the same family, and there is no tokenizer. */
  const GraftModel *lender;

  GraftStorage storage; /* of the large matrices of all parts but the VAE */
} GraftModelSource;

typedef enum {
  GRAFT_LOAD_ALL,
  GRAFT_LOAD_SHAPES, /* config files, and weights only if they are on disk: enough to plan */
  GRAFT_LOAD_TEXT,   /* the same and the tokenizer */
} GraftLoadDepth;

/* Ends with NULL. */
extern const GraftFamily *const graft_families[];

/* Every tensor of a model that this returns has been found, in the right shape. */
GraftModel *graft_model_open(GraftModelSource source, GraftLoadDepth depth,
                             const GraftProgress *progress, GError **error);
void graft_model_free(GraftModel *model);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftModel, graft_model_free)

/* The variants that a single file could be, or NULL. Then it also gives the @reason for its guess.
 */
const GraftVariant *graft_model_list_variants(const char *path, char **reason);

/* The last step of first frame: records every network once, which checks each tensor and lists the
 * layers. */
gboolean graft_model_list_layers(GraftModel *model, GError **error);

gboolean graft_model_has_weights(const GraftModel *model);

/* Whether it has its weights, and in the storage that was asked for. Only GRAFT_LOAD_ALL converts.
 */
gboolean graft_model_can_run(const GraftModel *model);

/* The bytes that converting its weights would yet add to graft_conversion_folder(). */
guint64 graft_model_conversion_bytes(const GraftModel *model);

/* The root of one part's names, for recording it into @graph. @lora may be NULL. */
GraftScope graft_model_scope(const GraftModel *model, GraftNetworkRole part, GraftGraph *graph,
                             const GraftLora *lora);

/* Quick, and enough to tell models apart. */
GraftDigest graft_model_fingerprint(const GraftModel *model);

/* Lets the system take back a part's pages until they are next needed. */
void graft_model_rest(const GraftModel *model, GraftNetworkRole part);

/* Covers a part's config and weights, if the model has that part. */
gboolean graft_model_digest(const GraftModel *model, GraftNetworkRole part, GraftDigest *digest,
                            GCancellable *cancellable, GError **error);

/* Adapters on the layers that @layers names: "attention", "linear", "all" or a pattern. If
 * @with_text, also on the text encoders': those of the same kind, or that the pattern matches, or
 * else their attention. */
GraftLora *graft_model_new_lora(const GraftModel *model, const char *layers, gboolean with_text,
                                int rank, double alpha, GError **error);
