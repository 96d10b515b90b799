/* From options to the pictures that they name. */
#pragma once

#include "dataset/collection.h"
#include "options/options.h"

typedef struct {
  GraftCollection *main;  /* --images and the concepts */
  GraftCollection *prior; /* the class pictures, or NULL */
  GraftClipForm form;     /* of the model that they were scanned for */
} GraftGathering;

static inline gboolean
graft_options_name_pictures(const GraftOptions *options)
{
  return options->images != NULL || options->concepts[0] != NULL;
}

/* A GraftConcept for `images` with its settings, and then those of `concept`. */
GPtrArray *graft_list_concepts(const GraftOptions *options);

typedef struct {
  const char *key; /* of the option that names it */
  GraftConcept *concept;
  GraftFolders folders; /* how it is scanned; the paths are the concept's */
} GraftRunFolder;

/* A GraftRunFolder for each of those concepts, and then one for `class-images` if that is set. */
GPtrArray *graft_list_run_folders(const GraftOptions *options, GraftClipForm form);

static inline gboolean
graft_run_folder_is_for_class(const GraftRunFolder *folder)
{
  return g_str_equal(folder->key, "class-images");
}

/* Where a gathering gets each folder's dataset. */
typedef struct {
  /* It may leave @dataset NULL for class pictures that are not there. */
  gboolean (*supply)(const GraftRunFolder *folder, gconstpointer data, GraftDataset **dataset,
                     GError **error);
  gconstpointer data;
  gboolean lends; /* the datasets stay its own */
} GraftSupplier;

/* For the form that @gathering has. Clear it also if this fails. */
gboolean graft_gathering_assemble(GraftGathering *gathering, const GraftOptions *options,
                                  GraftSupplier supplier, GError **error);

/* Scans every folder. A concept without pictures is left for graft_collection_check(). */
gboolean graft_gathering_scan(GraftGathering *gathering, const GraftOptions *options,
                              const GraftProgress *progress, GError **error);

/* As graft_collection_check(), and for the text of the class images too. */
gboolean graft_gathering_check(const GraftGathering *gathering, GError **error);

/* A first scan is for stills, since it comes before the model is known. This scans again if that
 * has passed over videos or animations which a model of @form learns from. */
gboolean graft_gathering_adapt(GraftGathering *gathering, const GraftOptions *options,
                               GraftClipForm form, const GraftProgress *progress, GError **error);
gboolean graft_gathering_skips_videos(const GraftGathering *gathering);

/* The image with the most pixels, or NULL if there is none. */
const GraftPicture *graft_gathering_find_largest(const GraftGathering *gathering);

void graft_gathering_clear(GraftGathering *gathering);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftGathering, graft_gathering_clear)

/* Settles a resolution of auto: the largest of the several, or else @usual. */
void graft_options_settle_resolution(GraftOptions *options, int usual);

/* Settles the frames and their rate. For a model of pictures they become auto. */
gboolean graft_options_settle_clips(GraftOptions *options, GraftClipForm form, GError **error);

/* Arranges the pictures for @options, and settles those that depend on them: the hold-out, the
 * masked loss, and the steps that the epochs come to. */
gboolean graft_gathering_lay_out(GraftGathering *gathering, GraftOptions *options, int multiple,
                                 GError **error);
/* The same for training, which also checks it, and refuses captions that are surely not as they
 * were meant. */
gboolean graft_gathering_arrange(GraftGathering *gathering, GraftOptions *options, int multiple,
                                 GError **error);
