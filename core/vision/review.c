#include "vision/review.h"

#include "base/array.h"
#include "base/host.h"
#include "base/quantile.h"
#include "base/thread-pool.h"
#include "dataset/cache.h"
#include "vision/appearance.h"
#include "vision/similar.h"
#include "vision/vectors.h"

#include <glib/gstdio.h>

/* docs/masks.md says how well these tell images apart. */
#define SAME_THUMBNAIL 0.995F
#define SAME_EMBEDDING 0.97F
#define LEAST_SHARPNESS 0.6F
#define LEAST_LIKENESS 0.5F /* of what is usual in the concept */
#define LEAST_USUAL 0.3F    /* below it, the images have no subject in common, as in a style */
#define FEWEST_FOR_OUTLIERS 4

#define IMAGES_AT_ONCE 16

typedef float Thumbnail[GRAFT_THUMBNAIL_SIDE][GRAFT_THUMBNAIL_SIDE][3];

typedef struct {
  GraftReview *reviews;
  guint count;
  GraftEmbedder *embedder;
  int width;
  /* Zeros for an unreadable image. The thumbnails are followed by their mirror images. */
  Thumbnail *thumbnails; /* [2 × count] */
  float *embeddings;     /* [count, width] */
  guint first;           /* of the images that are being decoded */
  GraftImage *to_embed[IMAGES_AT_ONCE];
} Work;

static GraftDigest
embedding_key(const Work *work, const GraftImageFile *image)
{
  return graft_digest_add(graft_embedder_digest(work->embedder), &image->digest,
                          sizeof image->digest);
}

/* Reads what the cache has, measures the rest, and leaves an image that is still to be embedded. */
static void
look_at(const void *data, gint64 begin, gint64 end, int thread)
{
  Work *work = (Work *) data;
  gsize index = work->first + begin;
  GraftReview *review = &work->reviews[index];
  GraftDigest key = graft_digest_add_text(review->image->digest, "appearance");
  GraftAppearance appearance;
  gboolean is_measured = graft_cache_read(key, (float *) &appearance, 1 + GRAFT_THUMBNAIL_VALUES);
  gboolean is_embedded =
    work->embedder == NULL || graft_cache_read(embedding_key(work, review->image),
                                               work->embeddings + index * work->width, work->width);
  g_autoptr(GraftImage) image =
    is_measured && is_embedded
      ? NULL
      : graft_image_file_load_small(review->image, GRAFT_APPEARANCE_SIDE, NULL);

  review->is_unreadable = image == NULL && !(is_measured && is_embedded);
  if (review->is_unreadable) {
    memset(work->embeddings + index * work->width, 0, work->width * sizeof(float));
    return;
  }
  if (!is_measured) {
    graft_appearance_measure(image, &appearance);
    graft_cache_write(key, (const float *) &appearance, 1 + GRAFT_THUMBNAIL_VALUES, NULL);
  }
  review->sharpness = appearance.sharpness;
  memcpy(work->thumbnails[index], appearance.thumbnail, sizeof(Thumbnail));
  if (!is_embedded)
    work->to_embed[begin] = g_steal_pointer(&image);
}

static gboolean
embed(Work *work, gsize index, const GraftImage *image, GError **error)
{
  float *embedding = work->embeddings + index * work->width;

  if (!graft_embedder_embed(work->embedder, image, embedding, error))
    return FALSE;
  graft_normalise(embedding, work->width, 0);
  graft_cache_write(embedding_key(work, work->reviews[index].image), embedding, work->width, NULL);
  return TRUE;
}

static gboolean
measure_all(Work *work, const GraftProgress *progress, GError **error)
{
  GraftThreadPool *pool = graft_thread_pool_new(MIN(graft_host_cpu_count(), IMAGES_AT_ONCE));
  gboolean ok = TRUE;

  for (work->first = 0; ok && work->first < work->count; work->first += IMAGES_AT_ONCE) {
    guint count = MIN(work->count - work->first, IMAGES_AT_ONCE);

    graft_thread_pool_run(pool, count, 1, look_at, work);
    for (guint i = 0; i < count; i++) {
      g_autoptr(GraftImage) image = g_steal_pointer(&work->to_embed[i]);

      ok = ok &&
           graft_progress_report(progress, GRAFT_PHASE_REVIEWING, work->first + i, work->count,
                                 NULL, error) &&
           (image == NULL || embed(work, work->first + i, image, error));
    }
  }
  graft_thread_pool_free(pool);
  return ok;
}

static gint64
file_size(const GraftReview *review)
{
  GStatBuf status;
  return g_stat(review->image->path, &status) == 0 ? status.st_size : 0;
}

/* One that is not blurred, then the larger, and then the one that is compressed less. */
static gboolean
is_better(const GraftReview *a, const GraftReview *b)
{
  gsize first = graft_size_pixels(a->image->size), second = graft_size_pixels(b->image->size);

  if ((a->flags ^ b->flags) & GRAFT_FLAG_BLURRED)
    return !(a->flags & GRAFT_FLAG_BLURRED);
  return first != second ? first > second : file_size(a) > file_size(b);
}

static void
mirror(Thumbnail from, Thumbnail to)
{
  for (int y = 0; y < GRAFT_THUMBNAIL_SIDE; y++)
    for (int x = 0; x < GRAFT_THUMBNAIL_SIDE; x++)
      memcpy(to[y][x], from[y][GRAFT_THUMBNAIL_SIDE - 1 - x], sizeof to[y][x]);
}

/* Videos are left out: two may well start alike, and so may a video and a still from it. */
static void
flag_near_duplicates(const Work *work)
{
  g_autofree guint *groups = g_new0(guint, 2UL * work->count);
  GraftReview *reviews = work->reviews;

  for (gsize i = 0; i < work->count; i++) {
    groups[i] = groups[work->count + i] = i;
    if (reviews[i].image->video != NULL) {
      memset(work->thumbnails[i], 0, sizeof(Thumbnail));
      memset(work->embeddings + i * work->width, 0, work->width * sizeof(float));
    }
    mirror(work->thumbnails[i], work->thumbnails[work->count + i]);
  }
  graft_join_similar((const float *) work->thumbnails, 2 * work->count, GRAFT_THUMBNAIL_VALUES,
                     SAME_THUMBNAIL, groups);
  if (work->embedder != NULL)
    graft_join_similar(work->embeddings, work->count, work->width, SAME_EMBEDDING, groups);

  for (guint i = 0; i < work->count; i++) {
    GraftReview *first = &reviews[graft_group_of(groups, i)];
    const GraftReview *best = first->best != NULL ? first->best : first;

    if (first != &reviews[i])
      first->best = is_better(&reviews[i], best) ? &reviews[i] : best;
  }
  for (guint i = 0; i < work->count; i++) {
    reviews[i].best = reviews[graft_group_of(groups, i)].best;
    reviews[i].flags |= reviews[i].best != NULL ? GRAFT_FLAG_NEAR_DUPLICATE : 0;
  }
}

/* The mean cosine with the others is one dot product with their sum. */
static void
flag_outliers(const Work *work, int concept)
{
  g_autoptr(GArray) members = g_array_new(FALSE, FALSE, sizeof(gsize));
  g_autofree float *sum = g_new0(float, work->width);

  for (gsize i = 0; i < work->count; i++) {
    if (work->reviews[i].concept == concept && !work->reviews[i].is_unreadable) {
      graft_accumulate(sum, work->embeddings + i * work->width, 1, work->width);
      g_array_append_val(members, i);
    }
  }
  if (members->len < FEWEST_FOR_OUTLIERS)
    return;

  g_autofree float *all = g_new(float, members->len);
  float *next = all;
  GRAFT_FOR_ELEMENTS (const gsize, index, members)
    *next++ = work->reviews[*index].likeness =
      (graft_dot(work->embeddings + *index * work->width, sum, work->width) - 1) /
      (float) (members->len - 1);

  float usual = graft_quantile(all, members->len, 0.5);
  GRAFT_FOR_ELEMENTS (const gsize, index, members) {
    GraftReview *review = &work->reviews[*index];

    review->usual = usual;
    if (usual >= LEAST_USUAL && review->likeness < LEAST_LIKENESS * usual)
      review->flags |= GRAFT_FLAG_OUTLIER;
  }
}

gboolean
graft_review_images(GraftReview *reviews, guint count, GraftEmbedder *embedder,
                    const GraftProgress *progress, GError **error)
{
  int width = embedder != NULL ? graft_embedder_width(embedder) : 1, concepts = 0;
  g_autofree Thumbnail *thumbnails = g_malloc0_n(2UL * count, sizeof(Thumbnail));
  g_autofree float *embeddings = g_malloc0_n(count, width * sizeof(float));
  Work work = {reviews, count, embedder, width, thumbnails, .embeddings = embeddings};

  for (guint i = 0; i < count; i++) {
    reviews[i] = (GraftReview){reviews[i].image, .concept = reviews[i].concept};
    concepts = MAX(concepts, reviews[i].concept + 1);
  }
  if (!measure_all(&work, progress, error))
    return FALSE;
  for (guint i = 0; i < count; i++)
    if (!reviews[i].is_unreadable && reviews[i].sharpness < LEAST_SHARPNESS)
      reviews[i].flags |= GRAFT_FLAG_BLURRED;
  for (int concept = 0; embedder != NULL && concept < concepts; concept ++)
    flag_outliers(&work, concept);
  flag_near_duplicates(&work);
  return TRUE;
}

const char *
graft_flag_name(GraftFlag flag)
{
  return flag == GRAFT_FLAG_NEAR_DUPLICATE ? "near-duplicate"
         : flag == GRAFT_FLAG_BLURRED      ? "blurred"
                                           : "outlier";
}

char *
graft_review_reason(const GraftReview *review, GraftFlag flag)
{
  if (flag == GRAFT_FLAG_BLURRED)
    return g_strdup(_("No part of it is in focus."));
  if (flag == GRAFT_FLAG_OUTLIER)
    return g_strdup_printf(
      _("It is unlike the other images of its concept. Its likeness to them is "
        "%.2f, where %.2f is usual."),
      review->likeness, review->usual);
  if (review->best == review)
    return g_strdup(_("It is the best of several images that are nearly the same."));

  g_autofree char *name = g_filename_display_basename(review->best->image->path);
  return g_strdup_printf(_("It is nearly the same as “%s”."), name);
}
