/* What the options say of the dataset, before any folder is read. */
#pragma once

#include "dataset/collection.h"
#include "options/options.h"

/* Neither regularisation images nor concepts that are switched off count. */
gboolean graft_options_has_dataset(const GraftOptions *options);
gboolean graft_options_check_dataset(const GraftOptions *options, GError **error); /* has one */

/* A GraftConcept for `images` with its settings, and then those of `concept` that are on. */
GPtrArray *graft_list_concepts(const GraftOptions *options);

typedef struct {
  const char *key; /* of the option that names it */
  GraftConcept *concept;
  GraftFolders folders; /* how it is scanned; the paths are the concept's */
} GraftDatasetFolder;

/* A GraftDatasetFolder for each of those concepts, and then one for `class-images` if it is set. */
GPtrArray *graft_list_dataset_folders(const GraftOptions *options, GraftVideoSpec spec);

/* Those of `resolutions`, or else @fallback alone. */
GraftResolutions graft_options_list_resolutions(const GraftOptions *options, int fallback);

/* Replaces a resolution of auto with the largest of those. */
void graft_options_resolve_resolution(GraftOptions *options, int fallback);

/* Replaces frames and a frame rate of auto with the model's. For an image model, both are auto. */
gboolean graft_options_resolve_frames(GraftOptions *options, GraftVideoSpec spec, GError **error);
