/* The images of a draft's folders, as the wizard shows them. They are listed at once, and then
 * checked and counted in the background. It emits "changed". */
#pragma once

#include "setup/scan-cache.h"
#include "train/setup/setup.h"

typedef enum {
  GRAFT_WARNING_UNREADABLE = 1 << 0,
  GRAFT_WARNING_TINY = 1 << 1,
  GRAFT_WARNING_DUPLICATE = 1 << 2,
  GRAFT_WARNING_NO_CAPTION = 1 << 3,
  GRAFT_WARNING_TOO_LONG = 1 << 4,
  GRAFT_WARNING_NO_SOURCE = 1 << 5,
} GraftWarning;

#define GRAFT_N_WARNINGS 6

/* Those that get a badge. Captioning a folder takes time, and nothing is wrong with what waits. */
#define GRAFT_WARNING_FAULTS (~(guint) GRAFT_WARNING_NO_CAPTION)

#define GRAFT_TYPE_DATASET_ITEM (graft_dataset_item_get_type())
G_DECLARE_FINAL_TYPE(GraftDatasetItem, graft_dataset_item, GRAFT, DATASET_ITEM, GObject)

struct _GraftDatasetItem {
  GObject parent;
  char *path;
  char *folder;         /* that of its concept */
  char *caption;        /* its own, or NULL if that file cannot be read */
  char *caption_file;   /* where edits go */
  char *listed_caption; /* from a table or a JSON file, or "", if that file was not there when the
                         * folder was opened; otherwise NULL */
  const char *encoding; /* of that file, unless it is UTF-8; interned */
  GraftSize size;       /* 0 × 0 until it has been checked */
  GraftVideo *video;    /* once it has been checked, if it is one */
  char *fault;          /* why it cannot be used, or NULL */
  gboolean unpaired;    /* the fault lies with its sources */
  GStrv sources;        /* of an edit, once it has been checked; or NULL */
  GraftDatasetItem *original; /* an earlier one with the same content, or NULL */
  char *mask;                 /* likewise */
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

#define GRAFT_TYPE_DATASET_MODEL (graft_dataset_model_get_type())
G_DECLARE_FINAL_TYPE(GraftDatasetModel, graft_dataset_model, GRAFT, DATASET_MODEL, GObject)

/* Others may read these, and only the dataset model writes them. */
struct _GraftDatasetModel {
  GObject parent;
  char *folder, *source_folder; /* the main one, and the first with sources; or NULL */
  GPtrArray *wanted, *scans;    /* GraftFolderScan: what is to be scanned, and what last was */
  guint generation;             /* rises with each */
  GListStore *items;
  char *problem;            /* why a folder cannot be trained on, or NULL */
  const char *blamed;       /* the key of that folder's option */
  guint foreign, undecoded; /* files that are not UTF-8, and not in the chosen encoding either */
  GArray *excerpts;         /* GraftExcerpt, of the first few */
  guint usable;
  guint clips, videos; /* among those, and among all photos */
  guint passed_over;   /* videos that the model cannot use, which are no photos */
  int checked;         /* while checking; written by another thread */
  guint warned[GRAFT_N_WARNINGS];
  GArray *tags, *buckets; /* GraftTally, commonest first */
  int resolution, max_tokens;

  GraftOptions *view;
  GraftModel **model; /* counted references, since threads borrow it */
  GCancellable *scanning, *counting;
  int *progress; /* likewise */
  guint ticker;
  GPtrArray *undo;
  int unsaved;
  gboolean captioning; /* the one field that others set: a command is at work */
};

GraftDatasetModel *graft_dataset_model_new(void);

/* Only folders that are new to the dataset model are scanned. Reloading scans all. */
void graft_dataset_model_set_folders(GraftDatasetModel *dataset, const GraftOptions *options,
                                     GraftVideoSpec spec);
void graft_dataset_model_reload(GraftDatasetModel *dataset);

/* How captions are put together and images sized. Takes @model, which may be NULL. */
void graft_dataset_model_set_view(GraftDatasetModel *dataset, const GraftOptions *options,
                                  GraftModel *model);

/* Each is NULL until the scan has found one. */
const GraftFolderScan *graft_dataset_model_first_folder_scan(const GraftDatasetModel *dataset);
const GraftRobot *graft_dataset_model_robot(const GraftDatasetModel *dataset);

/* Its photos by their paths. */
GHashTable *graft_dataset_model_index(const GraftDatasetModel *dataset);

/* Nothing is being checked, counted, captioned or saved. */
gboolean graft_dataset_model_is_settled(const GraftDatasetModel *dataset);

/* dataset-counts.c: works out the warnings and tallies again. */
void graft_dataset_model_recount(GraftDatasetModel *dataset);
/* What an image in @folder is trained with if it has no caption. @concepts are those of @view. */
const char *graft_view_inherited_caption(const GraftOptions *view, const GPtrArray *concepts,
                                         const char *folder, const char *folder_caption);
void graft_dataset_model_model_unref(GraftModel **model);
void graft_dataset_model_changed(GraftDatasetModel *dataset);

/* dataset-edit.c. Only these write to the folder, and only caption files. All changes from one
 * graft_dataset_model_begin_edit() to the next are undone together. Failures come as "save-failed".
 */
void graft_dataset_model_begin_edit(GraftDatasetModel *dataset);
gboolean graft_dataset_model_set_caption(GraftDatasetModel *dataset, GraftDatasetItem *item,
                                         const char *caption);
/* These start from the caption that each of @items is trained with, even if it is not its own. */
guint graft_dataset_model_add_prefix(GraftDatasetModel *dataset, const GPtrArray *items,
                                     const char *prefix);
guint graft_dataset_model_replace(GraftDatasetModel *dataset, const GPtrArray *items,
                                  const char *old, const char *replacement);
gboolean graft_dataset_model_can_undo(const GraftDatasetModel *dataset);
void graft_dataset_model_undo(GraftDatasetModel *dataset);

static inline guint
graft_dataset_model_count(const GraftDatasetModel *dataset)
{
  return g_list_model_get_n_items(G_LIST_MODEL(dataset->items));
}

/* The dataset model keeps it alive. */
static inline GraftDatasetItem *
graft_dataset_model_item(const GraftDatasetModel *dataset, guint index)
{
  g_autoptr(GraftDatasetItem) item = g_list_model_get_item(G_LIST_MODEL(dataset->items), index);
  return item;
}
