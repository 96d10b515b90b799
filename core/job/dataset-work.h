/* Long work on some items of a dataset store, such as captioning them. A thread does it, and each
 * result is applied as it comes, so work that is stopped keeps what it has finished. All of its
 * changes are one edit. The store emits "changed" as it goes. */
#pragma once

#include "job/dataset-store.h"

typedef struct {
  const char *title;                                       /* untranslated, such as "Captioning" */
  char *(*summarise)(guint applied);                       /* a sentence for when it has ended */
  gboolean (*run)(GraftDatasetWork *work, GError **error); /* on the thread */
  /* In the main loop. Returns whether it has changed the item at @index. */
  gboolean (*apply)(GraftDatasetWork *work, guint index, gpointer result);
  GDestroyNotify free_result, free_data;
} GraftDatasetWorkKind;

struct GraftDatasetWork {
  /* These never change, and are all that the thread may read. */
  const GraftDatasetWorkKind *kind;
  gpointer data;
  GraftOptions *options;
  GPtrArray *files; /* a GraftImageFile for each item, with the caption that it had at first */
  GArray *concepts; /* for each, an int that counts its concept from 0 */
  GraftProgress progress;

  /* These belong to the main loop. */
  GraftDatasetStore *dataset; /* NULL once that has other items */
  GPtrArray *items;
  guint edit, applied;
  GPtrArray *passed_over; /* a sentence for each file that was */
  GraftPhase phase;
  gint64 done, total;
  gboolean has_ended;
  GError *error; /* why it ended early; or NULL */

  GAsyncQueue *messages;
  guint ticker;
};

/* Works on those of @items that are usable and not excluded. Takes @data. It replaces any work that
 * has ended, and there must be no other. @options choose the device. */
void graft_dataset_work_start(GraftDatasetStore *dataset, const GraftDatasetWorkKind *kind,
                              const GPtrArray *items, const GraftOptions *options, gpointer data);
void graft_dataset_work_stop(GraftDatasetWork *work);

/* For the thread. The first takes @result. */
void graft_dataset_work_post(GraftDatasetWork *work, guint index, gpointer result);

/* Calls @make for each file of @concept, or with −1 for all, and posts what it gives. A file that
 * it refuses is named and passed over. */
typedef gpointer (*GraftMakeResult)(gpointer tool, const GraftImageFile *file,
                                    GCancellable *cancellable, GError **error);
gboolean graft_dataset_work_for_each(GraftDatasetWork *work, int concept, GraftMakeResult make,
                                     gpointer tool, GError **error);

/* dataset-captioning.c: without @overwrites, only items without a caption get one. @command is run
 * for each with its path in place of "{}", or else at the end. */
void graft_dataset_caption_with_command(GraftDatasetStore *dataset, const GPtrArray *items,
                                        gboolean overwrites, GStrv command);
