/* The steps of a scan, which only scan.c puts together. A listing is what the file names in a
 * folder tell, before any image is opened. */
#pragma once

#include "dataset/dataset.h"
#include "dataset/metadata.h"

#define GRAFT_MASK_LABEL "-masklabel"
#define GRAFT_REFERENCE_LABEL "-condlabel"

typedef struct {
  GraftImageFile *image; /* NULL once the dataset has it */
  const char *name;      /* the end of its path, from the folder on */
  char *stem;            /* the same without the extension */
  GraftMetadataRow *row; /* or NULL */
  gboolean is_auxiliary; /* as another's mask or reference image */
  const char *unpaired;  /* why it has no reference images; or NULL */
  char *fault;           /* why its caption cannot be read; or NULL */
} GraftListedFile;

typedef struct {
  GPtrArray *images;          /* GraftListedFile */
  GPtrArray *labels;          /* GraftListedFile: NAME-masklabel.png and NAME-condlabel.png */
  GPtrArray *texts;           /* the paths of files that may hold an image's caption */
  GPtrArray *tables;          /* those of the tables in the folder */
  GPtrArray *undecoded_above; /* those of the tables above it whose encoding is not known */
  GPtrArray *curated; /* those of the folders with exclusions or crops, also just above it */
} GraftListing;

/* Lists the images to train on, and adds the folder's other files to @dataset's skipped ones. Given
 * an @other folder, of reference images or masks, it lists every image in that. */
GraftListing *graft_listing_new(GraftFolders folders, const char *other, GraftDataset *dataset,
                                const GraftProgress *progress, GError **error);
void graft_listing_free(GraftListing *listing);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftListing, graft_listing_free)

void graft_listed_file_free(GraftListedFile *entry);

/* GraftListedFile by stem and by name. Of two with one stem, the first has it. */
GHashTable *graft_listing_index(const GPtrArray *entries);
/* The label of @kind, from such an index; or NULL. */
GraftListedFile *graft_listed_file_label(const GraftListedFile *entry, GHashTable *labels,
                                         const char *kind);

/* For comparing names whatever their case and Unicode form. */
char *graft_name_fold(const char *name);

/* tables.c: gives the images their rows. */
gboolean graft_is_table_name(const char *name);
gboolean graft_listing_apply_tables(GraftListing *images, GraftFolders folders,
                                    GraftDataset *dataset, GError **error);

/* sidecars.c: gives the images their captions, and tells @dataset of the files that go unused. */
gboolean graft_is_sidecar_name(const char *name);
void graft_listing_read_captions(GraftListing *images, GraftFolders folders, GraftDataset *dataset);

/* auxiliary-images.c: each takes masks and reference images out of @images, and tells @dataset. */
void graft_listing_drop_named_auxiliary(GraftListing *images, GraftFolders folders,
                                        GraftDataset *dataset);
void graft_listing_drop_auxiliary_folders(GraftListing *images, const char *folder,
                                          GraftDataset *dataset);

/* Give the images their references and masks, as paths. Without a listing of their own, only
 * labels and metadata count. */
void graft_listing_add_references(GraftListing *images, GraftListing *references,
                                  GraftDataset *dataset);
/* Then adds those of the folder that comes after @earlier others. */
void graft_listing_add_more_references(GraftListing *images, GraftListing *references, int earlier,
                                       GraftDataset *dataset);
void graft_listing_add_masks(GraftListing *images, GraftListing *masks, const char *mask_folder,
                             GraftDataset *dataset);

/* curated-images.c: gives the images that @dataset has by now their curation, and sets aside those
 * that are excluded. */
gboolean graft_listing_apply_curation(const GraftListing *images, const GArray *strays,
                                      GraftDataset *dataset, GError **error);
