/* What a run learns from. Whatever serves every kind of run reads these traits, and does not ask
 * which kind it has. */
#pragma once

#include "dataset/dataset.h"
#include "models/model.h"
#include "options/options.h"

enum { GRAFT_MODALITY_IMAGES, GRAFT_MODALITY_VIDEO, GRAFT_MODALITY_EPISODES, GRAFT_N_MODALITIES };

typedef struct {
  GraftModelFlags capability;         /* that its models have in the catalogue */
  const GraftVideoSpec *default_spec; /* to scan for until the model is known */
  const GraftDatasetFormat *format;   /* NULL for a plain folder */
  gboolean is_exclusive;              /* its models learn from nothing else */
  gboolean has_files;                 /* each training sample is a file with a caption */
  gboolean has_rollouts;              /* which take the place of samples from prompts */

  /* Optional: what its page shows of a scanned folder. @dataset is NULL if the scan has failed. */
  gpointer (*load_preview)(const char *folder, const GraftDataset *dataset);
  GDestroyNotify free_preview;
} GraftModality;

extern const GraftModality graft_modalities[GRAFT_N_MODALITIES];

const GraftModality *graft_modality_of_spec(GraftVideoSpec spec);
const GraftModality *graft_modality_of_flags(GraftModelFlags flags);

/* These go by the layout of the files, which is the same for videos as for images. */
const GraftModality *graft_modality_of_folder(const char *folder);
const GraftModality *graft_modality_of_run(const GraftOptions *options);

/* A shallow copy of @options, as the predicates of the option table must see them. */
GraftOptions graft_modality_resolve(const GraftModality *modality, const GraftOptions *options);
