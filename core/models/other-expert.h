/* A single file has one of a model's two experts. The other's file lies beside it, or is absent. */
#pragma once

#include "models/model.h"

/* The expert in the file @given has come into the first one's place. The file could be any of
 * @variants, which may be NULL. */
gboolean graft_model_open_other_expert(GraftModel *model, const char *given,
                                       const GraftVariant *variants, GError **error);

/* Refuses timesteps that only an absent expert serves. */
gboolean graft_model_check_lone_expert(const GraftModel *model, GError **error);
