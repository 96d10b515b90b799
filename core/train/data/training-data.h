/* The datasets of a run: its concepts, and its regularisation images. */
#pragma once

#include "options/dataset-folders.h"

typedef struct {
  GraftCollection *main;           /* --images and the concepts */
  GraftCollection *regularisation; /* or NULL */
  GraftVideoSpec spec;             /* of the model that they were scanned for */
} GraftTrainingData;

/* The main collection and then the other, as far as @data has them. */
#define GRAFT_FOR_COLLECTIONS(name, data)                            \
  for (const GraftCollection *(name) = (data)->main; (name) != NULL; \
       (name) = (name) == (data)->main ? (data)->regularisation : NULL)

/* Where the dataset of each folder comes from. */
typedef struct {
  /* It may leave @dataset NULL for regularisation images that are not there. */
  gboolean (*supply)(const GraftDatasetFolder *folder, gconstpointer data, GraftDataset **dataset,
                     GError **error);
  gconstpointer data;
  gboolean keeps_ownership; /* the datasets stay its own */
} GraftDatasetProvider;

/* Builds the collections for the spec of @self. Clear it also if this fails. */
gboolean graft_training_data_assemble(GraftTrainingData *self, const GraftOptions *options,
                                      GraftDatasetProvider provider, GError **error);

/* Scans every folder. A concept without images is left for graft_collection_check(). */
gboolean graft_training_data_scan(GraftTrainingData *self, const GraftOptions *options,
                                  const GraftProgress *progress, GError **error);

/* As graft_collection_check(), and for the text of the regularisation images too. */
gboolean graft_training_data_check(const GraftTrainingData *self, GError **error);

/* A first scan is for stills, since it comes before the model is known. This scans again if that
 * has passed over videos or animations which a model of @spec learns from. */
gboolean graft_training_data_rescan(GraftTrainingData *self, const GraftOptions *options,
                                    GraftVideoSpec spec, const GraftProgress *progress,
                                    GError **error);
gboolean graft_training_data_skips_videos(const GraftTrainingData *self);

/* The image with the most pixels, or NULL if there is none. */
const GraftImageFile *graft_training_data_find_largest(const GraftTrainingData *self);

/* As graft_options_relocate(), for the paths of the images. */
void graft_training_data_relocate(const GraftTrainingData *self, const char *from, const char *to);

void graft_training_data_clear(GraftTrainingData *self);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftTrainingData, graft_training_data_clear)

/* Prepares the items for @options, and resolves those that depend on them: the hold-out, the
 * masked loss, and the steps that the epochs come to. */
gboolean graft_training_data_prepare(GraftTrainingData *self, GraftOptions *options, int multiple,
                                     GError **error);
/* The same for training, which also checks it, and refuses captions that are surely not as they
 * were meant. */
gboolean graft_training_data_prepare_checked(GraftTrainingData *self, GraftOptions *options,
                                             int multiple, GError **error);
