/* Long work on some items of a dataset store, such as captioning them. A thread does it, and each
 * result is applied as it comes, so work that is stopped keeps what it has finished. All of its
 * changes are one edit. The store emits "changed" as it goes. */
#pragma once

#include "job/dataset-store.h"
#include "vision/captioner.h"

typedef struct {
  char *(*summarise)(guint applied);                       /* a sentence for when it has ended */
  gboolean (*run)(GraftDatasetWork *work, GError **error); /* on the thread */
  /* In the main loop. Returns whether it has changed the item at @index. */
  gboolean (*apply)(GraftDatasetWork *work, guint index, gpointer result);
  GDestroyNotify free_result, free_data; /* the second may be NULL */
  gboolean computes; /* rather than starting programs, which would inherit its blocked signals */
} GraftDatasetWorkKind;

struct GraftDatasetWork {
  /* These never change, and are all that the thread may read. */
  const GraftDatasetWorkKind *kind;
  gpointer data;
  GraftOptions *options;
  GPtrArray *files;    /* a GraftImageFile for each item, with the caption that it had at first */
  GPtrArray *concepts; /* for each, as graft_dataset_item_concept() */
  GraftProgress progress;

  /* These belong to the main loop. */
  GraftDatasetStore *dataset; /* NULL once that has other items */
  GPtrArray *items;
  guint edit, applied;
  GPtrArray *notes; /* sentences, such as one for each file that was passed over */
  GraftPhase phase;
  gint64 done, total;
  gboolean has_ended;
  GError *error; /* why it ended early; or NULL */

  GAsyncQueue *messages;
  guint ticker;
};

/* Works on those of @items that are usable and not excluded. Takes @data. It replaces any other
 * work. @options choose the device. */
void graft_dataset_work_start(GraftDatasetStore *dataset, const GraftDatasetWorkKind *kind,
                              const GPtrArray *items, const GraftOptions *options, gpointer data);
void graft_dataset_work_stop(GraftDatasetWork *work);

/* A text that only the items with the same subject share: their concept and numbered folder. */
char *graft_dataset_item_concept(const GraftDatasetItem *item);
GraftImageFile *graft_dataset_item_to_file(const GraftDatasetItem *item);

/* For any thread. The first takes @result. */
void graft_dataset_work_post(GraftDatasetWork *work, guint index, gpointer result);
void graft_dataset_work_note(GraftDatasetWork *work, const char *format, ...) G_GNUC_PRINTF(2, 3);
void graft_dataset_work_skip(GraftDatasetWork *work, const char *path, const char *reason);

/* Calls @make for each file, and posts what it gives. A file that it refuses is named and passed
 * over. */
typedef gpointer (*GraftMakeResult)(GraftDatasetWork *work, guint index, gpointer tool,
                                    GError **error);
gboolean graft_dataset_work_for_each(GraftDatasetWork *work, GraftPhase phase, GraftMakeResult make,
                                     gpointer tool, GError **error);

/* dataset-captioning.c: without @overwrites, only items without a caption get one. @command is run
 * for each with its path in place of "{}", or else at the end. */
void graft_dataset_caption(GraftDatasetStore *dataset, const GPtrArray *items, gboolean overwrites,
                           const GraftCaptionSettings *settings, const GraftOptions *options);
void graft_dataset_caption_with_command(GraftDatasetStore *dataset, const GPtrArray *items,
                                        gboolean overwrites, GStrv command);

/* dataset-masking.c and dataset-review.c: each downloads DINOv2 if it needs that, which a review
 * does only if it @embeds.
 */
void graft_dataset_mask(GraftDatasetStore *dataset, const GPtrArray *items, gboolean overwrites,
                        const GraftOptions *options);
void graft_dataset_review(GraftDatasetStore *dataset, gboolean embeds, const GraftOptions *options);
void graft_dataset_download_embedder(GraftDatasetStore *dataset, const GraftOptions *options);

/* For a usable item, while mask files are in use. NULL if it takes a mask. */
const char *graft_dataset_item_why_no_mask(const GraftDatasetItem *item);
