/* Reviewing a folder. It writes nothing but the cache. */
#include "train/trainer.h"

#include "vision/review.h"

/* A folder that is named like "10_name class" is a concept of its own. */
static GArray *
list_reviews(const GraftDataset *dataset)
{
  g_autoptr(GPtrArray) concepts = g_ptr_array_new();
  GArray *reviews = g_array_new(FALSE, FALSE, sizeof(GraftReview));

  GRAFT_FOR_EACH (const GraftImageFile, image, dataset->images) {
    const char *name = image->folder_caption != NULL ? image->folder_caption : "";
    guint concept = concepts->len;

    if (!g_ptr_array_find_with_equal_func(concepts, name, g_str_equal, &concept))
      g_ptr_array_add(concepts, (gpointer) name);
    g_array_append_vals(reviews, &(GraftReview){image, .concept = (int) concept}, 1);
  }
  return reviews;
}

static void
send_flags(const GraftChannel *channel, const GraftReview *review)
{
  for (GraftFlag flag = 1; flag <= review->flags; flag <<= 1) {
    g_autofree char *reason = review->flags & flag ? graft_review_reason(review, flag) : NULL;

    if (reason != NULL)
      graft_channel_send(channel, (GraftEvent){GRAFT_EVENT_FLAGGED, .index = (int) flag,
                                               .path = review->image->path, .text = reason});
  }
}

GraftEvent *
graft_review_dataset(const GraftOptions *options, const GraftChannel *channel, GError **error)
{
  if (options->images == NULL)
    return graft_refuse_null(error, _("Reviewing needs a folder: graft-cli review --images DIR"));

  const GraftProgress *progress = &channel->progress;
  GraftFolders folders = {options->images, .ignores_masks = TRUE, .is_flat = !options->subfolders};
  g_autoptr(GraftDataset) dataset = graft_dataset_scan(folders, progress, error);
  gboolean embeds = g_strcmp0(options->scorer, "none") != 0;

  if (dataset == NULL)
    return NULL;
  GRAFT_FOR_EACH (const GraftSkipped, skipped, dataset->skipped)
    if (skipped->damaged || skipped->is_video)
      graft_channel_send(
        channel,
        (GraftEvent){GRAFT_EVENT_SKIPPED, .path = skipped->path,
                     .text = skipped->is_video ? _("Videos are not reviewed") : skipped->reason});
  if (dataset->images->len == 0 || dataset->format != NULL)
    return graft_refuse_null(error, _("“%s” has no images to review. Check --images."),
                             options->images);

  g_autoptr(GArray) reviews = list_reviews(dataset);
  g_autoptr(GraftEmbedder) embedder =
    embeds ? graft_embedder_open(options->scorer, options, progress, error) : NULL;
  if ((embeds && embedder == NULL) || !graft_review_images(&g_array_index(reviews, GraftReview, 0),
                                                           reviews->len, embedder, progress, error))
    return NULL;
  GRAFT_FOR_ELEMENTS (const GraftReview, review, reviews)
    send_flags(channel, review);
  return graft_event_copy(&(GraftEvent){GRAFT_EVENT_FINISHED, .images = (int) reviews->len});
}
