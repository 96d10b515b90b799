/* Models in single files, as their makers, ComfyUI and the web UIs have them: one network or
 * several, without configs or tokenizers. */
#pragma once

#include "models/family.h"
#include "networks/infer-config.h"

/* How one kind of network is found in a file, and measured. */
typedef struct {
  /* A tensor that it always has, and that each key map calls something else. Whatever a file has
   * before that name, it has before all the network's names. */
  const char *mark;
  const GraftKeyMap *key_maps[3]; /* besides that of diffusers; ends with NULL */
  void (*measure)(GraftConfigInference measure);
  void (*rename_keys)(
    GraftWeights *weights); /* optional: for names that differ from file to file */
} GraftNetworkFile;

/* What a diffusers folder says, and the shapes in a file do not. */
typedef struct {
  const char *repository; /* on the hub: it has the parts that are not given */
  const char *tokenizers; /* optional: one that is not gated, and has the same tokenizers */
  json_t *index, *scheduler;
  const char *constants[GRAFT_N_PARTS]; /* of each config; for graft_constants(), or NULL */
  const char *prefixes[GRAFT_N_PARTS];  /* optional: where a whole checkpoint has each part */
} GraftPipelineConfig;

void graft_pipeline_config_clear(GraftPipelineConfig *pipeline);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftPipelineConfig, graft_pipeline_config_clear)

struct GraftFamilyFiles {
  const GraftNetworkFile *parts[GRAFT_N_PARTS];

  /* Whether the measured @denoiser in @file is this family's. If so, fills @pipeline. */
  gboolean (*recognise)(GraftConfigInference denoiser, const GraftSafetensors *file,
                        GraftPipelineConfig *pipeline);
};

/* Opens a file that is given for @part, and refuses one that can be no part of a model. */
GraftSafetensors *graft_single_file_open(const char *path, GraftNetworkRole part, GError **error);

/* Tells the family from the content, and fills @pipeline and the @denoiser. Needs no network. */
const GraftFamily *graft_single_file_recognise(const GraftSafetensors *file,
                                               GraftPipelineConfig *pipeline, GraftPart *denoiser,
                                               GError **error);

gboolean graft_single_file_has(const GraftSafetensors *file, const GraftFamily *family,
                               GraftNetworkRole part);

/* Fills @result with the @part in @file, by preference the one under the @usual prefix. Its config
 * starts from @known. Both may be NULL. */
gboolean graft_single_file_read(const GraftSafetensors *file, const GraftFamily *family,
                                GraftNetworkRole part, const char *usual, const json_t *known,
                                GraftPart *result, GError **error);

/* A file may have a "config" in its metadata, with an object for each @folder that diffusers has.
 */
void graft_single_file_add_stated(json_t *config, const GraftSafetensors *file, const char *folder);
