/* From options to the images that they name. */
#pragma once

#include "dataset/collection.h"
#include "options/options.h"

typedef struct {
  GraftCollection *main;  /* --images and the concepts */
  GraftCollection *prior; /* the class images, or NULL */
  GraftVideoSpec spec;    /* of the model that they were scanned for */
} GraftTrainingData;

static inline gboolean
graft_options_name_images(const GraftOptions *options)
{
  return options->images != NULL || options->concepts[0] != NULL;
}

/* A GraftConcept for `images` with its settings, and then those of `concept`. */
GPtrArray *graft_list_concepts(const GraftOptions *options);

typedef struct {
  const char *key; /* of the option that names it */
  GraftConcept *concept;
  GraftFolders folders; /* how it is scanned; the paths are the concept's */
} GraftDatasetFolder;

/* A GraftDatasetFolder for each of those concepts, and then one for `class-images` if that is set.
 */
GPtrArray *graft_list_dataset_folders(const GraftOptions *options, GraftVideoSpec spec);

static inline gboolean
graft_dataset_folder_is_for_class(const GraftDatasetFolder *folder)
{
  return g_str_equal(folder->key, "class-images");
}

/* Where a gathering gets each folder's dataset. */
typedef struct {
  /* It may leave @dataset NULL for class images that are not there. */
  gboolean (*supply)(const GraftDatasetFolder *folder, gconstpointer data, GraftDataset **dataset,
                     GError **error);
  gconstpointer data;
  gboolean lends; /* the datasets stay its own */
} GraftDatasetSource;

/* For the form that @training_data has. Clear it also if this fails. */
gboolean graft_training_data_assemble(GraftTrainingData *training_data, const GraftOptions *options,
                                      GraftDatasetSource source, GError **error);

/* Scans every folder. A concept without images is left for graft_collection_check(). */
gboolean graft_training_data_scan(GraftTrainingData *training_data, const GraftOptions *options,
                                  const GraftProgress *progress, GError **error);

/* As graft_collection_check(), and for the text of the class images too. */
gboolean graft_training_data_check(const GraftTrainingData *training_data, GError **error);

/* A first scan is for stills, since it comes before the model is known. This scans again if that
 * has passed over videos or animations which a model of @spec learns from. */
gboolean graft_training_data_rescan(GraftTrainingData *training_data, const GraftOptions *options,
                                    GraftVideoSpec spec, const GraftProgress *progress,
                                    GError **error);
gboolean graft_training_data_skips_videos(const GraftTrainingData *training_data);

/* The image with the most pixels, or NULL if there is none. */
const GraftImageFile *graft_training_data_find_largest(const GraftTrainingData *training_data);

void graft_training_data_clear(GraftTrainingData *training_data);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftTrainingData, graft_training_data_clear)

/* Settles a resolution of auto: the largest of the several, or else @usual. */
void graft_options_resolve_resolution(GraftOptions *options, int usual);

/* Settles the frames and their rate. For a model of images they become auto. */
gboolean graft_options_resolve_frames(GraftOptions *options, GraftVideoSpec spec, GError **error);

/* Arranges the images for @options, and settles those that depend on them: the hold-out, the
 * masked loss, and the steps that the epochs come to. */
gboolean graft_training_data_lay_out(GraftTrainingData *training_data, GraftOptions *options,
                                     int multiple, GError **error);
/* The same for training, which also checks it, and refuses captions that are surely not as they
 * were meant. */
gboolean graft_training_data_arrange(GraftTrainingData *training_data, GraftOptions *options,
                                     int multiple, GError **error);
