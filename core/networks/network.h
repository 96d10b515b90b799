/* A network is one architecture with its config and its frozen weights, such as a VAE or a text
 * encoder. It can be opened and run alone, and a model is a list of them. It holds no device state:
 * what is on a device, and when, is for plans to say. */
#pragma once

#include "networks/conditions.h"
#include "networks/infer-config.h"

typedef struct GraftNetwork GraftNetwork;

/* How an architecture is found in a single file, which has no config. */
typedef struct {
  /* A tensor that it always has, and that each key map calls something else. Whatever a file has
   * before that key, it has before all of the network's keys. */
  const char *marker;
  const GraftKeyMap *key_maps[3]; /* besides diffusers' own keys; ends with NULL */
  void (*infer_config)(GraftConfigInference inference);
  void (*rename_keys)(GraftWeights *weights); /* optional: for keys that differ from file to file */
} GraftNetworkFile;

/* An architecture. The hooks that record a forward pass find their network in the scope. */
typedef struct {
  gsize size;                                 /* of its struct, which starts with a GraftNetwork */
  const char *stem;                           /* of its weight files in a folder */
  void (*rename_keys)(GraftWeights *weights); /* optional: for the keys in those files */
  const GraftNetworkFile *file;
  const GraftKeyMap *lora_keys; /* to the native names in LoRA files; NULL if they are diffusers' */
  void (*configure)(gpointer network, GraftConfig *config); /* leaves any error in @config */
  void (*clear)(gpointer network);                          /* optional */

  /* A text encoder has these three. */
  gboolean (*load_tokenizer)(gpointer network, GraftRepository *repository, const char *folder,
                             GError **error);
  GraftTokens (*tokenize)(gconstpointer network, const GraftTextSpec *spec, const char *text);
  GraftText (*encode_text)(GraftScope scope, const GraftBatchShape *shape);

  int (*count_image_rows)(gconstpointer network, const GraftBatchShape *shape); /* optional */

  /* A VAE encodes to the posterior's mean and log-variance, side by side in the channels, and
   * decodes. An image encoder encodes what it has preprocessed on the host. */
  GraftTensor *(*encode)(GraftScope scope, GraftTensor *pixels);
  GraftTensor *(*decode)(GraftScope scope, GraftTensor *latents);
  void (*preprocess)(gconstpointer network, const float *pixels, GraftSize size, float *result);

  /* A denoiser predicts. If many of its weights depend on the timestep alone, it also offers those
   * layers apart, for runtime/modulation-cache.h. */
  GraftTensor *(*predict)(GraftScope scope, const GraftDenoiserInputs *in);
  GraftTensor *(*embed_modulations)(GraftScope scope, const GraftBatchShape *shape);

  const char *config_key; /* optional: where a multimodal model's config has its settings */
  const char *layers;     /* optional: a text encoder's, as models/outline.h spells them */
} GraftNetworkClass;

/* What a network does in a model. A model may have several networks in one role. */
typedef enum {
  GRAFT_NETWORK_TEXT_ENCODER,
  GRAFT_NETWORK_VAE,
  GRAFT_NETWORK_IMAGE_ENCODER,
  GRAFT_NETWORK_DENOISER,
  GRAFT_N_NETWORK_ROLES,
} GraftNetworkRole;

struct GraftNetwork {
  const GraftNetworkClass *class;
  const char *name; /* of its folder in diffusers, and the start of its layers' paths */
  GraftNetworkRole role;
  GraftDataType published;  /* the type that plans assume while its weights are not on disk */
  const char *kohya_prefix; /* of its LoRA keys; NULL if Graft does not train it */
  const char *comfy_prefix; /* the same in ComfyUI, for a text encoder that LoRAs may change */
  const char *class_name;   /* in its config, where diffusers has several for one architecture */
  const char *folder;       /* if it is in the files of another network */
  const char *tokenizer;    /* its folder, unless that follows from the name */

  /* Loading fills in the rest. */
  GraftConfig *config;
  GraftWeights *weights;       /* NULL when only planning */
  GraftConversion *conversion; /* of the weights that do not stay as they are stored */
  int channels, text_width;    /* of the latents and the text embeddings that a denoiser takes */
};

/* A network that is described like @description, and has no config or weights yet. */
GraftNetwork *graft_network_new(const GraftNetwork *description);
void graft_network_free(GraftNetwork *network);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftNetwork, graft_network_free)

/* Opens a network alone, from a single file, or from a folder or hub id with its config.json. It
 * calls @record once, which checks every tensor that the caller's forward pass uses. */
GraftNetwork *graft_network_open(const GraftNetwork *description, const char *source,
                                 GraftStorage storage,
                                 void (*record)(GraftScope scope, gpointer data), gpointer data,
                                 const GraftProgress *progress, GError **error);

/* The steps of opening. A file gives the config as well, which starts from what is @known. Of
 * several such networks in a file, the first is the one under the @usual prefix or else the
 * narrowest, and the @second is the widest. Both pointers may be NULL. */
typedef struct {
  const GraftStoredTensor *marker; /* NULL if the file has no such network */
  gsize prefix;                    /* the length of what comes before its keys */
  const GraftKeyMap *key_map;
} GraftNetworkLocation;

GraftNetworkLocation graft_network_locate(const GraftNetworkClass *class,
                                          const GraftSafetensors *file, const char *usual,
                                          gboolean second);
gboolean graft_network_read_file(GraftNetwork *network, GraftNetworkLocation location,
                                 const json_t *known, GError **error);
gboolean graft_network_map_folder(GraftNetwork *network, GraftRepository *repository,
                                  const char *folder, GError **error);
gboolean graft_network_configure(GraftNetwork *network, GError **error);

static inline const char *
graft_network_folder(const GraftNetwork *network)
{
  return network->folder != NULL ? network->folder : network->name;
}

/* The part of a folder's config that concerns @network, as a new one. */
static inline GraftConfig *
graft_network_own_config(const GraftNetwork *network, const GraftConfig *whole)
{
  const char *key = network->class->config_key;
  return graft_config_within(whole, key != NULL ? key : "text_config");
}

/* Refuses a text @encoder whose embeddings are not as wide as the model takes them. */
gboolean graft_network_check_width(const GraftNetwork *encoder, int width, int wanted,
                                   GError **error);

/* A single file may have a "config" in its metadata, with an object for each diffusers @folder. */
void graft_add_stated_config(json_t *config, const GraftSafetensors *file, const char *folder);

/* The root of the network's names, for recording it into @graph. */
GraftScope graft_network_scope(const GraftNetwork *network, GraftGraph *graph);

/* Lets the system take back the weights' pages until they are next needed. */
void graft_network_evict(const GraftNetwork *network);

/* Both continue a digest. The first is quick, and enough to tell networks apart. The second covers
 * the config and every weight. */
GraftDigest graft_network_fingerprint(const GraftNetwork *network, GraftDigest before);
gboolean graft_network_digest(const GraftNetwork *network, GraftDigest *digest,
                              GCancellable *cancellable, GError **error);

/* What LoRA files of its makers and of ComfyUI call the layer at @path, without ".weight". */
GraftNativeName graft_network_native_name(const GraftNetwork *network, const char *path);
