/* A folder of images, as training sees it. The folder is only ever read. */
#pragma once

#include "base/digest.h"
#include "base/limits.h"
#include "base/progress.h"
#include "base/toggle.h"
#include "dataset/curation.h"

typedef struct GraftImageFile GraftImageFile;
typedef struct GraftDatasetFormat GraftDatasetFormat;

struct GraftImageFile {
  char *path;
  char *own_caption;       /* from its text file or a metadata file, or ""; lines end in "\n" */
  char *caption_file;      /* the text file that has its caption, or that an edit would make */
  GraftSize size;          /* upright */
  GraftDigest digest;      /* of the file, and of how it is read */
  GraftDigest id;          /* of the file alone */
  GraftDigest stamp;       /* of its inode, size and times */
  GraftVideo *video;       /* or NULL for a still */
  gboolean is_animation;   /* such as a GIF, which is a video only where those count */
  gboolean shares_caption; /* another image has the same file */
  gboolean is_from_json;   /* its caption is, from a file of its own */

  GraftCuration curation;
  char *curation_origin;      /* as in GraftCurationChange */
  gboolean has_lost_curation; /* an entry has its name, but is for what the file held before */

  /* From a folder named like "10_name class": 10, and "name class". Otherwise 1 and NULL. */
  int repeats;
  char *folder_caption;

  /* Its red channel weighs the loss; or NULL. It has this one's proportions, at any size. */
  GraftImageFile *mask;
  char *mask_file;      /* where that is, or where a new one would be found; or NULL */
  GraftRect subject;    /* of a mask: the smallest that holds all of its lighter half; or none */
  gboolean is_mask;     /* so it loads without colour management, and with black behind it */
  gboolean is_in_alpha; /* a mask that is painted in black on nothing, so that its opacity counts */
  gboolean is_blank;    /* a mask that is black all over */

  /* For an edit, the images that this one is made from. They have no captions or buckets. */
  int n_references;
  GraftImageFile *references[GRAFT_MAX_REFERENCES];

  /* Both NULL for a file in a plain folder. Otherwise no file has this path. */
  const GraftDatasetFormat *format;
  gpointer data; /* the format's own, freed with g_free() */
};

typedef struct {
  char *path, *reason;
  gboolean damaged;       /* it was meant to be trained on, unlike a stray file */
  gboolean unpaired;      /* it is intact, but its references are not */
  gboolean unused;        /* it is the reference of no image */
  gboolean is_video;      /* another model might learn from it */
  gboolean is_caption;    /* it seems to hold captions, and no image gets them */
  gboolean is_run_output; /* it is a folder of images that seems to be a trainer's */
  gboolean is_container;  /* an archive or the like, which may hold images */
  gboolean is_malformed;  /* it is meant to hold captions, and cannot be parsed */
} GraftSkipped;

typedef struct GraftDataset {
  GPtrArray *images;    /* GraftImageFile, ordered by path; each owns its mask and references */
  GPtrArray *excluded;  /* likewise; these are among the skipped files too */
  GPtrArray *skipped;   /* GraftSkipped */
  GPtrArray *undecoded; /* the paths of captions and tables whose encoding is not known */
  char *references;     /* the folder of an edit's references; or NULL */
  const char *encoding; /* that was tried for text; or NULL */
  gboolean is_curated;  /* a GRAFT_CURATION_FILE may apply to it */

  const GraftDatasetFormat *format; /* NULL for a plain folder */
  gpointer data;                    /* the format's own */
} GraftDataset;

/* Which columns to read, for a format that has them. What is NULL is chosen automatically. */
typedef struct {
  const char *cameras, *states, *actions;
  GraftToggle relative;
} GraftColumnChoice;

/* Any of these may lie within another. */
typedef struct {
  const char *images;
  /* For an edit; or NULL. Images without a reference are skipped. It may be @images itself, if
   * NAME-condlabel.png or a metadata file gives the references. */
  const char *references;
  /* Or NULL. An image that has no mask there may have NAME-masklabel.png beside it, or none. */
  const char *masks;
  gboolean ignores_masks; /* no image gets one; they are still not trained on */
  /* Folders that serve another purpose in the run, and so are no part of these; or NULL. */
  const GPtrArray *others;
  gboolean is_flat;    /* the folders within @images are left out */
  guint *allowance;    /* files that may still be looked at, over several searches; or NULL */
  GraftVideoSpec spec; /* of the model, which decides whether videos count */
  GraftColumnChoice choice;
  GStrv more_references; /* folders whose images follow those of @references; or NULL */
  const char *captions;  /* a table that comes before those in the folder; or NULL */
  const char *encoding;  /* as for graft_text_decode(), and interned */
  /* An earlier scan for the same spec, whose unchanged files need not be decoded again; or NULL. */
  const GraftDataset *earlier;
  const GArray *strays; /* graft_strays_find() of @others; or NULL */
} GraftFolders;

/* A kind of dataset other than a plain folder of images and videos. Its items are clips of a fixed
 * size that are never cached, so their augmentation has no limit. scan.c lists the formats. */
struct GraftDatasetFormat {
  GraftVideoSpec default_spec; /* for looking at such a dataset without a model */
  int min_items_to_hold_out;   /* from so many on, one is held out by default */
  const char *cannot_combine;  /* the refusal of further concepts, still to be translated */

  gboolean (*is_needed_by)(GraftVideoSpec spec);
  gboolean (*detect)(const char *folder);
  /* Called if either of those holds. Unless it refuses or skips the folder, it sets the dataset's
   * format and data, and adds the items. */
  gboolean (*scan)(GraftDataset *dataset, GraftFolders folders, const GraftProgress *progress,
                   GError **error);
  gboolean (*scans_alike)(GraftFolders a, GraftFolders b); /* by their specs and columns */
  gboolean (*refuse_empty)(const GraftDataset *dataset, const char *folder, GError **error);
  GDestroyNotify free_data;

  /* Puts @line into the instruction template, which is NULL for the default. */
  char *(*caption)(const GraftImageFile *image, const char *template, const char *line);
  /* The length of its longest clip that has at most @max_frames. */
  int (*count_frames)(const GraftImageFile *image, int max_frames);
  /* Without @rng, the middle. */
  GraftCrop (*crop)(const GraftImageFile *image, GraftSize bucket, const GraftRandom *rng,
                    gboolean augments);
  /* As graft_image_file_load_crop(). */
  gboolean (*load)(const GraftImageFile *image, GraftCrop crop, float *pixels, GError **error);
};

/* The format that a model of @spec needs, or else the one that @folder (or NULL) is in. It is NULL
 * for a plain folder. */
const GraftDatasetFormat *graft_dataset_format_find(GraftVideoSpec spec, const char *folder);

/* Searches the folders and those within them, and decodes every image, so that none fails
 * later. */
GraftDataset *graft_dataset_scan(GraftFolders folders, const GraftProgress *progress,
                                 GError **error);
/* Only the search, which is quick: the images that a scan would try to decode, with their captions.
 * A caption that cannot be read is NULL. */
GraftDataset *graft_dataset_preview(GraftFolders folders, const GraftProgress *progress,
                                    GError **error);
/* As quick: the images that a scan would keep if none is damaged, each as often as its folder
 * repeats it. 0 if the scan would fail. */
gint64 graft_dataset_count(GraftFolders folders);

/* The 10 of a folder's @name such as "10_name class", or 0 if it is not numbered. */
int graft_folder_name_repeats(const char *name);

void graft_dataset_free(GraftDataset *dataset);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftDataset, graft_dataset_free)

/* Its images, and then those that are excluded. */
static inline guint
graft_dataset_count_all(const GraftDataset *dataset)
{
  return dataset->images->len + dataset->excluded->len;
}

static inline GraftImageFile *
graft_dataset_get_any(const GraftDataset *dataset, guint index)
{
  return index < dataset->images->len ? dataset->images->pdata[index]
                                      : dataset->excluded->pdata[index - dataset->images->len];
}

GraftSkipped *graft_dataset_skip(GraftDataset *dataset, const char *path, const char *reason,
                                 gboolean damaged);

gboolean graft_dataset_skips_videos(const GraftDataset *dataset);
gboolean graft_dataset_has_animations(const GraftDataset *dataset);

/* The first few of @paths in quotation marks, and how many more there are. */
char *graft_name_files(const GPtrArray *paths);

/* Why a file called @name is no folder of images, if it is an archive or the like; or NULL. */
const char *graft_describe_container(const char *name);
/* Refuses what is not a folder, and says what it is. @key is that of the option that names it. */
gboolean graft_check_image_folder(const char *path, const char *key, GError **error);

/* Refuses one with text whose encoding is not known. */
gboolean graft_dataset_check_text(const GraftDataset *dataset, GError **error);
/* Refuses one whose images may lack their captions because a file cannot be parsed. */
gboolean graft_dataset_check_syntax(const GraftDataset *dataset, GError **error);
/* Checks the text, and refuses a dataset without images, which was scanned from @folder. */
gboolean graft_dataset_check(const GraftDataset *dataset, const char *folder, GError **error);

/* image-file.c */
GraftImageFile *graft_image_file_new(const char *path);
void graft_image_file_free(GraftImageFile *image);

/* Decodes it, and notes its size and digest. With @as_clip, an animation is a video. */
gboolean graft_image_file_inspect(GraftImageFile *image, gboolean as_clip,
                                  GCancellable *cancellable, GError **error);

/* The same without decoding, if @earlier has the same path and the file has not changed since. */
gboolean graft_image_file_recall(GraftImageFile *image, const GraftImageFile *earlier);

/* The part that is trained on, and its size. */
static inline GraftRect
graft_image_file_region(const GraftImageFile *image)
{
  return graft_rect_or_whole(image->curation.crop, image->size);
}

static inline GraftSize
graft_image_file_cropped_size(const GraftImageFile *image)
{
  return graft_rect_size(graft_image_file_region(image));
}

/* Refuses a file that has changed since the scan. Of a video, it gives the first frame. */
GraftImage *graft_image_file_load(const GraftImageFile *image, GError **error);
/* The same with at most @side pixels on its shorter side, which is quicker. */
GraftImage *graft_image_file_load_small(const GraftImageFile *image, int side, GError **error);
/* Its opacity in all three channels: white where it has no alpha. */
GraftImage *graft_image_file_load_alpha(const GraftImageFile *image, GError **error);
/* Writes [frames, height, width, 3] in −1…1. */
/* With 4 @channels, which only a still may have, the last is its opacity. */
gboolean graft_image_file_load_crop(const GraftImageFile *image, GraftCrop crop, int channels,
                                    float *pixels, GError **error);
