/* The images in the folders that some options name. They are listed at once, and then checked and
 * counted in the background. It lives in the main loop, and emits "changed". */
#pragma once

#include "dataset/caption-edit.h"
#include "job/scan-cache.h"
#include "models/model.h"

typedef enum {
  GRAFT_WARNING_UNREADABLE = 1 << 0,
  GRAFT_WARNING_TINY = 1 << 1,
  GRAFT_WARNING_DUPLICATE = 1 << 2,
  GRAFT_WARNING_NO_CAPTION = 1 << 3,
  GRAFT_WARNING_TOO_LONG = 1 << 4,
  GRAFT_WARNING_NO_REFERENCE = 1 << 5,
} GraftWarning;

#define GRAFT_N_WARNINGS 6

/* Those that get a badge. Captioning a folder takes time, and nothing is wrong with what waits. */
#define GRAFT_WARNING_FAULTS (~(guint) GRAFT_WARNING_NO_CAPTION)

#define GRAFT_TYPE_DATASET_ITEM (graft_dataset_item_get_type())
G_DECLARE_FINAL_TYPE(GraftDatasetItem, graft_dataset_item, GRAFT, DATASET_ITEM, GObject)

struct _GraftDatasetItem {
  GObject parent;
  char *path;
  char *folder;               /* that of its concept */
  GraftCaption caption;       /* its own */
  GraftSize size;             /* 0 × 0 until it has been checked */
  GraftVideo *video;          /* once it has been checked, if it is one */
  char *fault;                /* why it cannot be used, or NULL */
  gboolean unpaired;          /* the fault lies with its references */
  GStrv references;           /* of an edit, once it has been checked; or NULL */
  GraftDatasetItem *original; /* an earlier one with the same content, or NULL */
  char *mask;                 /* its path, once it has been checked; or NULL */
  char *folder_caption;       /* from a name like "10_name class"; or NULL */
  int folder_repeats;
  int repeats;    /* in an epoch, by all of its concepts */
  int resolution; /* the largest that it is trained at */
  char *whole;    /* its caption as it is trained on; NULL until it has been counted */
  int tokens;     /* of its whole caption; 0 without a model */
  guint warnings;
};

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
  const char *problem;      /* why a folder cannot be trained on, or NULL */
  const char *problem_key;  /* of the option at fault */
  guint foreign, undecoded; /* files that are not UTF-8, and not in the chosen encoding either */
  GArray *excerpts;         /* GraftExcerpt, of the first few */
  guint usable;
  guint clips, videos;  /* among those, and among all items */
  guint skipped_videos; /* which the model cannot use; they are not among the items */
  int checked;          /* how many so far, while checking */
  guint warned[GRAFT_N_WARNINGS];
  GArray *tags, *buckets; /* GraftTally, commonest first */
  int resolution, max_tokens;

  GraftOptions *options;
  GraftModel **model; /* counted references, since threads borrow it */
  GCancellable *scanning, *counting;
  int *progress; /* likewise */
  guint ticker;
  GraftCaptionEditor *editor;
  int unsaved;
  gboolean captioning; /* the one field that others set: a command is at work */
};

/* Only folders that are new to the dataset store are scanned. Reloading scans all. */
void graft_dataset_store_set_folders(GraftDatasetStore *dataset, const GraftOptions *options,
                                     GraftVideoSpec spec);
void graft_dataset_store_reload(GraftDatasetStore *dataset);

/* How captions are put together and images sized. Takes @model, which may be NULL. */
void graft_dataset_store_set_options(GraftDatasetStore *dataset, const GraftOptions *options,
                                     GraftModel *model);

/* NULL until the scan is done. */
const GraftFolderScan *graft_dataset_store_first_scan(const GraftDatasetStore *dataset);
const GraftDataset *graft_dataset_store_first(const GraftDatasetStore *dataset);

/* Nothing is being checked, counted, captioned or saved. */
gboolean graft_dataset_store_is_settled(const GraftDatasetStore *dataset);

/* dataset-counts.c: works out the warnings and tallies again. */
void graft_dataset_store_recount(GraftDatasetStore *dataset);
/* What an image in @folder is trained with if it has no caption. @concepts are from @options. */
const char *graft_inherited_caption(const GraftOptions *options, const GPtrArray *concepts,
                                    const char *folder, const char *folder_caption);
void graft_shared_model_unref(GraftModel **model);
void graft_dataset_store_changed(GraftDatasetStore *dataset);

/* dataset-edit.c: as the editor's functions, but these save. Failures come as "save-failed". */
void graft_dataset_store_set_caption(GraftDatasetStore *dataset, GraftDatasetItem *item,
                                     const char *text);
/* As one edit. Returns how many of @items it has changed. */
guint graft_dataset_store_rewrite(GraftDatasetStore *dataset, const GPtrArray *items,
                                  const char *old, const char *text);
void graft_dataset_store_undo(GraftDatasetStore *dataset);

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
