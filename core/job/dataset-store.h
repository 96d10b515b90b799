/* The images in the folders that some options name. They are listed at once, and then checked and
 * counted in the background. It lives in the main loop, and emits "changed". */
#pragma once

#include "base/file.h"
#include "dataset/caption-edit.h"
#include "job/mask-version.h"
#include "job/scan-cache.h"
#include "models/model.h"

typedef enum {
  GRAFT_WARNING_UNREADABLE = 1 << 0,
  GRAFT_WARNING_TINY = 1 << 1,
  GRAFT_WARNING_DUPLICATE = 1 << 2,
  GRAFT_WARNING_NO_CAPTION = 1 << 3,
  GRAFT_WARNING_TOO_LONG = 1 << 4,
  GRAFT_WARNING_NO_REFERENCE = 1 << 5,
  GRAFT_WARNING_NEAR_DUPLICATE = 1 << 6,
  GRAFT_WARNING_BLURRED = 1 << 7,
  GRAFT_WARNING_OUTLIER = 1 << 8,
  GRAFT_WARNING_HIGH_LOSS = 1 << 9,
} GraftWarning;

#define GRAFT_N_WARNINGS 10

/* Those that get a badge. Captioning a folder takes time, and nothing is wrong with what waits. */
#define GRAFT_WARNING_FAULTS (~(guint) GRAFT_WARNING_NO_CAPTION)

/* Of all images in a group but the best. */
#define GRAFT_WARNING_SURPLUS (GRAFT_WARNING_DUPLICATE | GRAFT_WARNING_NEAR_DUPLICATE)

/* What the last review has found of an image. */
typedef struct {
  guint64 group; /* of near-duplicates; or 0 */
  gboolean is_best;
  float sharpness;         /* 0 if it has not been reviewed */
  char *blurred, *outlier; /* each says why it is; or NULL */
} GraftQuality;

void graft_quality_clear(GraftQuality *quality);

#define GRAFT_TYPE_DATASET_ITEM (graft_dataset_item_get_type())
G_DECLARE_FINAL_TYPE(GraftDatasetItem, graft_dataset_item, GRAFT, DATASET_ITEM, GObject)

struct _GraftDatasetItem {
  GObject parent;
  char *path;
  char *folder; /* that of its concept */
  gboolean is_regularisation;
  GraftCaption caption; /* its own */
  char *folder_caption; /* from a name like "10_name class"; or NULL */
  int folder_repeats;

  /* Once it has been checked. Most are as in GraftImageFile. */
  GraftSize size; /* 0 × 0 until then, and if it has a fault */
  GraftDigest id, digest;
  GraftVideo *video;
  char *fault;       /* why it cannot be used, or NULL */
  gboolean unpaired; /* the fault lies with its references */
  GStrv references;  /* of an edit; or NULL */
  GraftCuration curation;
  char *curation_origin;
  GraftMaskVersion *mask; /* or NULL */
  char *mask_file;
  int mask_serial; /* rises with each change */
  GraftQuality quality;
  guint worked_on; /* the edit of the last GraftDatasetWork that changed it */

  /* Once it has been counted. */
  GraftDatasetItem *original; /* the best of its copies and near-duplicates, if that is another */
  guint n_surplus;            /* how many have this one as theirs */
  int repeats;                /* in an epoch, by all of its concepts */
  int resolution;             /* the largest that it is trained at */
  GraftSize bucket;           /* at that */
  char *whole;                /* its caption as it is trained on; or NULL */
  int tokens;                 /* of its whole caption; 0 without a model */
  double loss;                /* relative to the median image's; 0 if no run has seen it */
  guint warnings;             /* none if it is excluded */
};

static inline gboolean
graft_dataset_item_is_usable(const GraftDatasetItem *item)
{
  return item->size.width > 0;
}

static inline gboolean
graft_dataset_item_is_included(const GraftDatasetItem *item)
{
  return graft_dataset_item_is_usable(item) && !item->curation.is_excluded;
}

/* Graft writes only PNG, and a file of another kind would still be found before that. */
static inline gboolean
graft_dataset_item_takes_mask(const GraftDatasetItem *item)
{
  return item->mask_file != NULL && graft_has_extension(item->mask_file, "png");
}

static inline GraftRect
graft_dataset_item_region(const GraftDatasetItem *item)
{
  return graft_rect_or_whole(item->curation.crop, item->size);
}

typedef struct GraftDatasetSave GraftDatasetSave;
typedef struct GraftDatasetWork GraftDatasetWork;

#define GRAFT_BUCKET_NAME "%d × %d"

typedef struct {
  char *name;
  guint count;
} GraftTally;

/* A file that is not UTF-8, with the first of its lines that are not ASCII. */
typedef struct {
  char *path;
  GBytes *start;
} GraftExcerpt;

#define GRAFT_TYPE_DATASET_STORE (graft_dataset_store_get_type())
G_DECLARE_FINAL_TYPE(GraftDatasetStore, graft_dataset_store, GRAFT, DATASET_STORE, GObject)

/* Others may read these, and only the dataset store writes them. */
struct _GraftDatasetStore {
  GObject parent;
  char *folder, *reference_folder; /* the main one, and the first with references; or NULL */
  GPtrArray *wanted, *scans;       /* GraftFolderScan: what is to be scanned, and what last was */
  guint generation;                /* rises with each */
  GListStore *items;
  GHashTable *by_caption_file; /* an array of the items with each file that several have */
  const char *problem;         /* why a folder cannot be trained on, or NULL */
  const char *problem_key;     /* of the option at fault */
  guint foreign, undecoded;    /* files that are not UTF-8, and not in the chosen encoding either */
  GArray *excerpts;            /* GraftExcerpt, of the first few */
  guint usable, excluded;      /* the first counts neither those nor regularisation images */
  guint clips, videos;         /* among the checked, and among all items */
  guint skipped_videos;        /* which the model cannot use; they are not among the items */
  int checked;                 /* how many so far, while checking */
  guint warned[GRAFT_N_WARNINGS];
  GArray *tags, *buckets; /* GraftTally, commonest first */
  int resolution, max_tokens;

  GraftOptions *options;
  GraftModel **model; /* counted references, since threads borrow it */
  GCancellable *scanning, *counting;
  int *progress; /* likewise */
  guint ticker;
  GHashTable *losses; /* GraftImageLoss by the low half of a digest; or NULL */
  GCancellable *reading_losses;
  GHashTable *reviewed; /* earlier items by path, until new ones have taken over their quality */

  GPtrArray *done, *undone; /* the undo history's changes */
  guint last_edit;
  GraftDatasetSave *save; /* that is being put together; or NULL */
  int unsaved;
  guint saves, scanned_saves; /* how many there have been, and how many the scans know of */
  gboolean needs_listing;     /* once all is saved */
  guint rescan_timeout;
  GCancellable *rescanning;
  GraftDatasetWork *work; /* the last, which may have ended; or NULL */
};

/* Only folders that are new to the dataset store are scanned. Reloading scans all. */
void graft_dataset_store_set_folders(GraftDatasetStore *dataset, const GraftOptions *options,
                                     GraftVideoSpec spec);
void graft_dataset_store_reload(GraftDatasetStore *dataset);

/* How captions are put together and images sized. Takes @model, which may be NULL. */
void graft_dataset_store_set_options(GraftDatasetStore *dataset, const GraftOptions *options,
                                     GraftModel *model);

/* Gives the items their losses in the run in @folder. */
void graft_dataset_store_read_losses(GraftDatasetStore *dataset, const char *folder);

/* NULL until the scan is done. */
const GraftFolderScan *graft_dataset_store_first_scan(const GraftDatasetStore *dataset);
const GraftDataset *graft_dataset_store_first(const GraftDatasetStore *dataset);

/* Nothing is being checked, counted, worked on or saved. */
gboolean graft_dataset_store_is_settled(const GraftDatasetStore *dataset);

/* Brings the scans up to date with what has been saved, unless more is to come. */
void graft_dataset_store_catch_up(GraftDatasetStore *dataset);
GHashTable *graft_dataset_store_index(const GraftDatasetStore *dataset); /* the items by path */

/* dataset-counts.c: works out the warnings and tallies again. */
void graft_dataset_store_recount(GraftDatasetStore *dataset);
/* What an image in @folder is trained with if it has no caption. @concepts are from @options. */
const char *graft_inherited_caption(const GraftOptions *options, const GPtrArray *concepts,
                                    const char *folder, const char *folder_caption);
void graft_shared_model_unref(GraftModel **model);
void graft_dataset_store_changed(GraftDatasetStore *dataset);

/* dataset-edit.c: changes with the same @edit are undone together. Each function says whether, or
 * how many times, it has changed anything. That is saved soon, and failures come as "save-failed".
 */
guint graft_dataset_store_new_edit(GraftDatasetStore *dataset);
gboolean graft_dataset_store_set_caption(GraftDatasetStore *dataset, guint edit,
                                         GraftDatasetItem *item, const char *text);
gboolean graft_dataset_store_set_curation(GraftDatasetStore *dataset, guint edit,
                                          GraftDatasetItem *item, GraftCuration curation);
gboolean graft_dataset_store_set_mask(GraftDatasetStore *dataset, guint edit,
                                      GraftDatasetItem *item, GraftMaskVersion *mask);
/* These two are an edit each. An empty caption is rewritten from the one that it inherits. */
guint graft_dataset_store_exclude(GraftDatasetStore *dataset, const GPtrArray *items,
                                  gboolean excludes);
guint graft_dataset_store_rewrite(GraftDatasetStore *dataset, const GPtrArray *items,
                                  GraftRewrite rewrite);

/* Each returns an item that it has changed, or NULL. */
GraftDatasetItem *graft_dataset_store_undo(GraftDatasetStore *dataset);
GraftDatasetItem *graft_dataset_store_redo(GraftDatasetStore *dataset);
gboolean graft_dataset_store_can_undo_edit(const GraftDatasetStore *dataset, guint edit);
void graft_dataset_store_undo_edit(GraftDatasetStore *dataset, guint edit);
void graft_dataset_store_forget_edits(GraftDatasetStore *dataset);

/* dataset-save.c: for those edits alone. The last two save what @item has now. */
void graft_dataset_store_save_caption(GraftDatasetStore *dataset, const GraftCaption *before,
                                      const char *text);
void graft_dataset_store_save_curation(GraftDatasetStore *dataset, GraftDatasetItem *item);
void graft_dataset_store_save_mask(GraftDatasetStore *dataset, GraftDatasetItem *item,
                                   GraftMaskVersion *before);
void graft_dataset_store_flush(GraftDatasetStore *dataset); /* starts to save at once */

/* dataset-work.c: dropping stops the work, and keeps what it has finished. */
gboolean graft_dataset_store_is_working(const GraftDatasetStore *dataset);
gboolean graft_dataset_store_can_work(const GraftDatasetStore *dataset);
void graft_dataset_store_drop_work(GraftDatasetStore *dataset);

static inline guint
graft_dataset_store_count(const GraftDatasetStore *dataset)
{
  return g_list_model_get_n_items(G_LIST_MODEL(dataset->items));
}

/* The dataset store keeps it alive. */
static inline GraftDatasetItem *
graft_dataset_store_item(const GraftDatasetStore *dataset, guint index)
{
  g_autoptr(GraftDatasetItem) item = g_list_model_get_item(G_LIST_MODEL(dataset->items), index);
  return item;
}
