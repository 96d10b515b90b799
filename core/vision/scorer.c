#include "vision/scorer.h"

#include "base/array.h"
#include "base/quantile.h"
#include "dataset/cache.h"
#include "vision/appearance.h"
#include "vision/cutout.h"
#include "vision/segment.h"
#include "vision/vectors.h"

#define LOADED_SIDE 512
#define MOST_ASPECT 8    /* a subject is only cut out of an image that is no longer than this */
#define BAND_SHARE 0.1   /* of the dataset's likenesses lie below the band, and as many above */
#define LEAST_COPY 0.85F /* docs/likeness.md says how well these tell copies from new images */
#define MOST_COPY 0.99F

typedef struct {
  const GraftItem *first;
  GPtrArray *masked;     /* GraftImageFile */
  GraftSubject *subject; /* NULL unless some are masked */
  int count;
  float *sum; /* [width], of its images' embeddings of the subject */
} Concept;

typedef struct {
  float plain[GRAFT_COMPOSITION_VALUES], mirrored[GRAFT_COMPOSITION_VALUES];
} Composition;

typedef struct {
  const GraftImageFile *file;
  Concept *concept;
  Composition composition;
} Reference;

struct GraftScorer {
  GraftEmbedder *embedder;
  int width;
  GPtrArray *concepts;
  GArray *references;
  float *wholes, *subjects; /* [references, width]; without masks they are equal */
  GraftDigest digest;
};

static void
concept_free(gpointer data)
{
  Concept *concept = data;

  g_ptr_array_unref(concept->masked);
  g_clear_pointer(&concept->subject, graft_subject_free);
  g_free(concept->sum);
  g_free(concept);
}

void
graft_scorer_free(GraftScorer *self)
{
  g_ptr_array_unref(self->concepts);
  g_array_unref(self->references);
  g_free(self->wholes);
  g_free(self->subjects);
  g_free(self);
}

static gboolean
has_mask(const GraftImageFile *file)
{
  return file->mask != NULL && file->mask->subject.width > 0;
}

/* A folder that is named like "10_name class" is a concept of its own. */
static Concept *
find_concept(GraftScorer *self, const GraftItem *item)
{
  GRAFT_FOR_EACH (Concept, concept, self->concepts)
    if (concept->first->concept == item->concept &&
        g_strcmp0(concept->first->image->folder_caption, item->image->folder_caption) == 0)
  return concept;

  Concept added = {item, g_ptr_array_new(), .sum = g_new0(float, self->width)};
  g_ptr_array_add(self->concepts, g_memdup2(&added, sizeof added));
  return self->concepts->pdata[self->concepts->len - 1];
}

static void
choose_references(GraftScorer *self, const GPtrArray *items)
{
  gsize count = MIN(items->len, GRAFT_MOST_SCORED_IMAGES);

  for (gsize i = 0; i < count; i++) {
    const GraftItem *item = items->pdata[i * items->len / count];
    Reference reference = {item->image, .concept = find_concept(self, item)};

    reference.concept->count++;
    if (has_mask(item->image))
      g_ptr_array_add(reference.concept->masked, (gpointer) item->image);
    g_array_append_val(self->references, reference);
  }
}

static gboolean
embed(const GraftScorer *self, const GraftImage *image, float *embedding, GError **error)
{
  if (!graft_embedder_embed(self->embedder, image, embedding, error))
    return FALSE;
  graft_normalise(embedding, self->width, 0);
  return TRUE;
}

/* An image in which there is no subject counts as a @whole. */
static gboolean
embed_subject(const GraftScorer *self, const GraftImage *image, const guint8 *levels,
              const float *whole, float *embedding, GError **error)
{
  GraftSize size = image->size;
  gboolean is_strip = MAX(size.width, size.height) > MOST_ASPECT * MIN(size.width, size.height);
  g_autoptr(GraftImage) subject =
    levels != NULL && !is_strip ? graft_image_cut_out(image, levels) : NULL;

  memcpy(embedding, whole, self->width * sizeof(float));
  return subject == NULL || embed(self, subject, embedding, error);
}

/* The subject within @image, which is the part of the reference that is trained on. */
static guint8 *
outline(const GraftScorer *self, const Reference *reference, GraftImage *image, GError **error)
{
  const GraftImageFile *file = reference->file;

  if (!has_mask(file)) {
    g_autoptr(GraftPatches) patches = graft_embedder_patches(self->embedder, image, error);
    return patches != NULL ? graft_subject_select(reference->concept->subject, patches, image->size)
                           : NULL;
  }

  g_autoptr(GraftImage) mask = graft_image_file_load(file->mask, error);
  if (mask == NULL)
    return NULL;

  g_autoptr(GraftImage) part = graft_image_part(mask, graft_image_file_region(file), file->size);
  g_autoptr(GraftImage) scaled = graft_image_scale(part, image->size);
  guint8 *levels = g_malloc(graft_size_pixels(image->size));
  for (gsize i = 0; i < graft_size_pixels(image->size); i++)
    levels[i] = scaled->pixels[3 * i];
  return levels;
}

/* What the cache keeps of an image. */
typedef struct {
  Composition composition;
  float embeddings[]; /* [2, width]: of the whole, and of the subject */
} Entry;

static gboolean
embed_reference(const GraftScorer *self, const Reference *reference, Entry *entry, GError **error)
{
  const GraftImageFile *file = reference->file;
  GraftRect region = graft_image_file_region(file);
  int side = (int) ((gint64) LOADED_SIDE * MIN(file->size.width, file->size.height) /
                    MIN(region.width, region.height));
  g_autoptr(GraftImage) loaded = graft_image_file_load_small(file, side, error);

  if (loaded == NULL)
    return FALSE;

  g_autoptr(GraftImage) image = graft_image_part(loaded, region, file->size);
  g_autofree guint8 *levels = NULL;
  float *whole = entry->embeddings;

  graft_composition_measure(image, FALSE, entry->composition.plain);
  graft_composition_measure(image, TRUE, entry->composition.mirrored);
  return embed(self, image, whole, error) &&
         (reference->concept->subject == NULL ||
          (levels = outline(self, reference, image, error)) != NULL) &&
         embed_subject(self, image, levels, whole, whole + self->width, error);
}

/* The subject of an image without a mask is found by the masks of the others. */
static GraftDigest
reference_key(const GraftScorer *self, const Reference *reference)
{
  const GraftImageFile *file = reference->file;
  GraftRect region = graft_image_file_region(file);
  GraftDigest key = graft_digest_add_text(graft_embedder_digest(self->embedder), "likeness");

  key = graft_digest_add(graft_digest_add(key, &file->digest, sizeof key), &region, sizeof region);
  GRAFT_FOR_EACH (const GraftImageFile, other, reference->concept->masked)
    if (other == file || !has_mask(file))
      key =
        graft_digest_add(key, (GraftDigest[]){other->digest, other->mask->digest}, 2 * sizeof key);
  return key;
}

static gboolean
embed_references(GraftScorer *self, const GraftProgress *progress, GError **error)
{
  gsize width = self->width, count = self->references->len;
  gsize floats = sizeof(Entry) / sizeof(float) + 2 * width;
  g_autofree Entry *entry = g_malloc_n(floats, sizeof(float));

  self->wholes = g_malloc_n(count, width * sizeof(float));
  self->subjects = g_malloc_n(count, width * sizeof(float));
  for (gsize i = 0; i < count; i++) {
    Reference *reference = &g_array_index(self->references, Reference, i);
    GraftDigest key = reference_key(self, reference);

    if (!graft_cache_read(key, (float *) entry, floats)) {
      if (!graft_progress_report(progress, GRAFT_PHASE_SCORING, (gint64) i, (gint64) count, NULL,
                                 error) ||
          !embed_reference(self, reference, entry, error))
        return FALSE;
      graft_cache_write(key, (const float *) entry, floats, NULL);
    }
    reference->composition = entry->composition;
    memcpy(self->wholes + i * width, entry->embeddings, width * sizeof(float));
    memcpy(self->subjects + i * width, entry->embeddings + width, width * sizeof(float));
    graft_accumulate(reference->concept->sum, entry->embeddings + width, 1, self->width);
    self->digest = graft_digest_add(self->digest, &key, sizeof key);
    self->digest = graft_digest_add(self->digest, &reference->concept->count, sizeof(int));
  }
  return TRUE;
}

GraftScorer *
graft_scorer_new(GraftEmbedder *embedder, const GraftCollection *dataset,
                 const GraftProgress *progress, GError **error)
{
  g_autoptr(GraftScorer) self = g_new0(GraftScorer, 1);

  self->embedder = embedder;
  self->width = graft_embedder_width(embedder);
  self->concepts = g_ptr_array_new_with_free_func(concept_free);
  self->references = g_array_new(FALSE, FALSE, sizeof(Reference));
  choose_references(self, dataset->items);
  GRAFT_FOR_EACH (Concept, concept, self->concepts)
    if (concept->masked->len > 0 && (concept->subject = graft_subject_learn(
                                       embedder, concept->masked, progress, error)) == NULL)
      return NULL;
  return embed_references(self, progress, error) ? g_steal_pointer(&self) : NULL;
}

GraftDigest
graft_scorer_digest(const GraftScorer *self)
{
  return self->digest;
}

float
graft_measure_variety(const float *embeddings, guint count, int width, const guint *groups)
{
  double sum = 0, pairs = 0;

  for (gsize i = 0; i < count; i++) {
    for (gsize j = 0; j < i; j++) {
      if (groups == NULL || groups[i] != groups[j]) {
        sum += graft_dot(embeddings + i * width, embeddings + j * width, width);
        pairs++;
      }
    }
  }
  return pairs > 0 ? (float) MAX(1 - sum / pairs, 0) : NAN;
}

/* DINOv2 alone hardly tells a copy from another photo of the same subject, so the composition
 * counts as much. It leaves out the reference at @skipped, which may be past the last. */
static void
find_nearest(const GraftScorer *self, const float *whole, const float *composition, gsize skipped,
             GraftImageScore *score)
{
  score->similarity = -INFINITY;
  for (gsize i = 0; i < self->references->len; i++) {
    const Reference *reference = &g_array_index(self->references, Reference, i);
    const Composition *other = &reference->composition;
    float similarity = (graft_dot(whole, self->wholes + i * self->width, self->width) +
                        fmaxf(graft_dot(composition, other->plain, GRAFT_COMPOSITION_VALUES),
                              graft_dot(composition, other->mirrored, GRAFT_COMPOSITION_VALUES))) /
                       2;

    if (i != skipped && similarity > score->similarity) {
      score->similarity = similarity;
      score->nearest = reference->file;
    }
  }
}

/* A copy is nearer to an image than the images usually are to their nearest neighbours: at least
 * halfway from there to being the same. */
GraftDatasetScore
graft_scorer_dataset(const GraftScorer *self)
{
  guint count = self->references->len, compared = 0;
  GraftDatasetScore result = {
    (int) count, 0,          NAN,
    NAN,         LEAST_COPY, graft_measure_variety(self->wholes, count, self->width, NULL)};
  float likenesses[GRAFT_MOST_SCORED_IMAGES], similarities[GRAFT_MOST_SCORED_IMAGES];

  for (gsize i = 0; i < count; i++) {
    const Reference *reference = &g_array_index(self->references, Reference, i);
    const Concept *concept = reference->concept;
    GraftImageScore score = {0};

    result.masked += has_mask(reference->file);
    find_nearest(self, self->wholes + i * self->width, reference->composition.plain, i, &score);
    similarities[i] = score.similarity;
    if (concept->count > 1)
      likenesses[compared++] =
        (graft_dot(self->subjects + i * self->width, concept->sum, self->width) - 1) /
        (float) (concept->count - 1);
  }
  if (compared > 0) {
    result.low = graft_quantile(likenesses, compared, BAND_SHARE);
    result.high = graft_quantile(likenesses, compared, 1 - BAND_SHARE);
    result.copy_limit =
      fminf(fmaxf((1 + graft_quantile(similarities, count, 0.5)) / 2, LEAST_COPY), MOST_COPY);
  }
  return result;
}

gboolean
graft_scorer_score(const GraftScorer *self, const char *path, GraftImageScore *score,
                   float *embedding, GError **error)
{
  g_autoptr(GraftImage) image = graft_image_load(path, LOADED_SIDE, NULL, error);
  g_autoptr(GraftPatches) patches = NULL;
  g_autofree float *subject = g_new(float, self->width);
  float composition[GRAFT_COMPOSITION_VALUES];

  if (image == NULL || !embed(self, image, embedding, error))
    return FALSE;
  *score = (GraftImageScore){.likeness = -1};
  graft_composition_measure(image, FALSE, composition);
  find_nearest(self, embedding, composition, G_MAXSIZE, score);
  GRAFT_FOR_EACH (const Concept, concept, self->concepts) {
    if (concept->subject != NULL && patches == NULL &&
        (patches = graft_embedder_patches(self->embedder, image, error)) == NULL)
      return FALSE;

    g_autofree guint8 *levels = concept->subject != NULL
                                  ? graft_subject_select(concept->subject, patches, image->size)
                                  : NULL;
    if (!embed_subject(self, image, levels, embedding, subject, error))
      return FALSE;
    score->likeness = fmaxf(score->likeness,
                            graft_dot(subject, concept->sum, self->width) / (float) concept->count);
  }
  return score->nearest != NULL ||
         graft_fail(error,
                    _("The DINOv2 model gives numbers that are not finite. Check its files."));
}
