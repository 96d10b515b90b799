/* Looks for near-duplicates, blurred images and outliers among the items of a dataset store. */
#include "job/dataset-work.h"

#include "vision/review.h"

static void
quality_free(gpointer quality)
{
  graft_quality_clear(quality);
  g_free(quality);
}

static char *
reason_for(const GraftReview *review, GraftFlag flag)
{
  return review->flags & flag ? graft_review_reason(review, flag) : NULL;
}

static void
post_reviews(GraftDatasetWork *work, const GraftReview *reviews)
{
  for (guint i = 0; i < work->files->len; i++) {
    const GraftReview *review = &reviews[i];
    GraftQuality quality = {
      review->best != NULL ? (guint64) work->edit << 32 | (review->best - reviews) : 0,
      review->best == review, review->sharpness, reason_for(review, GRAFT_FLAG_BLURRED),
      reason_for(review, GRAFT_FLAG_OUTLIER)};

    if (review->is_unreadable)
      graft_dataset_work_skip(work, review->image->path,
                              _("It has changed since the folder was read"));
    graft_dataset_work_post(work, i, g_memdup2(&quality, sizeof quality));
  }
}

/* Most of the review needs no model, so it goes on without one. */
static gboolean
run_review(GraftDatasetWork *work, GError **error)
{
  g_autofree GraftReview *reviews = g_new0(GraftReview, work->files->len);
  g_autoptr(GHashTable) numbers = g_hash_table_new(g_str_hash, g_str_equal);
  g_autoptr(GError) cause = NULL;
  g_autoptr(GraftEmbedder) embedder =
    GPOINTER_TO_INT(work->data) ? graft_embedder_open(NULL, work->options, &work->progress, &cause)
                                : NULL;

  if (graft_error_is_cancelled(cause))
    return graft_propagate(error, cause);
  if (cause != NULL)
    graft_dataset_work_note(work, _("Outliers and cropped copies were not looked for. %s"),
                            cause->message);
  for (guint i = 0; i < work->files->len; i++) {
    char *concept = work->concepts->pdata[i];

    if (!g_hash_table_contains(numbers, concept))
      g_hash_table_insert(numbers, concept, GUINT_TO_POINTER(g_hash_table_size(numbers)));
    reviews[i] = (GraftReview){work->files->pdata[i],
                               .concept = GPOINTER_TO_INT(g_hash_table_lookup(numbers, concept))};
  }
  if (work->files->len > 0 &&
      !graft_review_images(reviews, work->files->len, embedder, &work->progress, error))
    return FALSE;
  post_reviews(work, reviews);
  return TRUE;
}

static gboolean
apply_quality(GraftDatasetWork *work, guint index, gpointer result)
{
  GraftDatasetItem *item = work->items->pdata[index];
  GraftQuality *quality = result, old = item->quality;

  item->quality = *quality;
  *quality = old; /* which is freed after this */
  return (item->quality.group > 0 && !item->quality.is_best) || item->quality.blurred != NULL ||
         item->quality.outlier != NULL;
}

static char *
summarise_review(guint count)
{
  return count > 0 ? g_strdup_printf(ngettext("The review has flagged %u image.",
                                              "The review has flagged %u images.", count),
                                     count)
                   : g_strdup(_("The review has flagged no image."));
}

void
graft_dataset_review(GraftDatasetStore *dataset, gboolean embeds, const GraftOptions *options)
{
  static const GraftDatasetWorkKind kind = {summarise_review, run_review, apply_quality,
                                            quality_free, .computes = TRUE};
  g_autoptr(GPtrArray) items = g_ptr_array_new();

  for (guint i = 0; i < graft_dataset_store_count(dataset); i++)
    g_ptr_array_add(items, graft_dataset_store_item(dataset, i));
  graft_dataset_work_start(dataset, &kind, items, options, GINT_TO_POINTER(embeds));
}
