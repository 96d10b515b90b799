/* The steps of a scan, which only scan.c puts together. A survey is what the names in a folder
 * tell, before any picture is opened. */
#pragma once

#include "dataset/dataset.h"
#include "dataset/metadata.h"

#define GRAFT_MASK_LABEL "-masklabel"
#define GRAFT_SOURCE_LABEL "-condlabel"

typedef struct {
  GraftPicture *picture; /* NULL once the dataset has it */
  const char *name;      /* the end of its path, from the folder on */
  char *stem;            /* the same without the extension */
  GraftRow *row;         /* or NULL */
  gboolean serves;       /* as another's mask or source */
  const char *unpaired;  /* why it has no sources; or NULL */
} GraftFind;

typedef struct {
  GPtrArray *pictures; /* GraftFind */
  GPtrArray *labels;   /* GraftFind: NAME-masklabel.png and NAME-condlabel.png */
} GraftSurvey;

/* The pictures to train on. What else is in their folder goes to @dataset's skipped files. */
GraftSurvey *graft_survey_images(GraftFolders folders, GraftDataset *dataset,
                                 const GraftProgress *progress, GError **error);
/* Every picture in @folder, which is @folders' sources or masks. */
GraftSurvey *graft_survey_companions(GraftFolders folders, const char *folder,
                                     GraftDataset *dataset, const GraftProgress *progress,
                                     GError **error);
void graft_survey_free(GraftSurvey *survey);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftSurvey, graft_survey_free)

void graft_find_free(GraftFind *find);

/* GraftFind by stem and by name. Of two with one stem, the first has it. */
GHashTable *graft_finds_index(const GPtrArray *finds);
/* The label of @kind, from such an index; or NULL. */
GraftFind *graft_find_label(const GraftFind *find, GHashTable *labels, const char *kind);

/* Each takes out of @images what only accompanies its pictures, and tells @dataset. */
void graft_survey_apply_metadata(GraftSurvey *images, const GPtrArray *files, GraftFolders folders,
                                 GraftDataset *dataset);
void graft_survey_drop_companion_folders(GraftSurvey *images, const char *folder,
                                         GraftDataset *dataset);

/* Give the pictures their references and masks, as paths. Without a survey of their own, only
 * labels and metadata count. */
void graft_survey_pair(GraftSurvey *images, GraftSurvey *sources, GraftDataset *dataset);
void graft_survey_mask(GraftSurvey *images, GraftSurvey *masks, GraftDataset *dataset);

/* In place of a survey, for a folder in LeRobot's layout. */
gboolean graft_dataset_add_robot(GraftDataset *dataset, GraftFolders folders,
                                 const GraftProgress *progress, GError **error);

GraftPicture *graft_picture_new(const char *path);
void graft_picture_free(GraftPicture *picture);

/* Decodes it, and notes its size and digest. */
gboolean graft_picture_inspect(GraftPicture *picture, GCancellable *cancellable, GError **error);
