/* Models in single files, as their makers, ComfyUI and the web UIs have them: one network or
 * several, without configs or tokenizers. */
#pragma once

#include "models/model.h"

/* Opens a file that is given for a network of this @role, and refuses one that can be no part of a
 * model. */
GraftSafetensors *graft_single_file_open(const char *path, GraftNetworkRole role, GError **error);

/* Tells the family from the content. The model has its index, its scheduler's config and its
 * denoiser's, and @pipeline says where the rest is. @lender is for graft_model_new(). */
GraftModel *graft_single_file_recognise(const GraftSafetensors *file, const GraftModel *lender,
                                        GraftPipelineConfig *pipeline, GError **error);

/* Where @file has network @index of @family: by preference under the @usual prefix, or NULL. */
GraftNetworkLocation graft_single_file_locate(const GraftSafetensors *file,
                                              const GraftFamily *family, int index,
                                              const char *usual);

/* What @pipeline says of the network called @name, which may be nothing. */
GraftNetworkConfig graft_pipeline_config_find(const GraftPipelineConfig *pipeline,
                                              const char *name);
