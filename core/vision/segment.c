/* Patch tokens fall into two clusters, the subject and its background. A few rounds of k-means find
 * them. The subject starts from the patches that are like their image's class token and unlike its
 * edges. Over a whole set, that leaves out what only one image has, such as a bench. */
#include "vision/segment.h"

#include "base/array.h"
#include "dataset/cache.h"
#include "io/image/mask.h"
#include "vision/vectors.h"

#define LARGEST_HOLE 24 /* in cells, such as an eye or a mouth */
#define OUTLINE_SIDE 1024
#define SAMPLED_IMAGES 32
#define LOADED_SIDE 448
#define ROUNDS 3
#define SUBJECT_SEEDS (GRAFT_N_PATCHES / 10)
#define BACKGROUND_SEEDS (GRAFT_N_PATCHES / 2)
#define MARGIN 0.05F       /* added to scores: losing a paw is worse than keeping some grass */
#define SMALLEST_PART 0.15 /* of the largest part's area; anything smaller is a speck */
#define ALIKE 0.5F         /* the cosine with a clicked patch from which another is a seed */

enum { GRID = GRAFT_PATCH_GRID, CELLS = GRAFT_N_PATCHES };

/* A patch's score is 1 at the subject's centroid, and −1 at the background's. */
typedef struct {
  float offset;
  float direction[];
} Split;

struct GraftSubject {
  Split *split;
  GHashTable *sample; /* the GraftPatches that it was found in, by their image's digest */
};

static const float *
patch_at(const GraftPatches *patches, int cell)
{
  return patches->patches + (gsize) cell * patches->width;
}

static void
score(const Split *self, const GraftPatches *patches, float scores[CELLS])
{
  for (int cell = 0; cell < CELLS; cell++)
    scores[cell] =
      graft_dot(patch_at(patches, cell), self->direction, patches->width) + self->offset;
}

/* From the patches whose @scores are above 0, and those below. If either are none, nothing is. */
static void
move_centroids(Split *self, const GraftPatches *const *images, guint count,
               const float (*scores)[CELLS])
{
  int width = images[0]->width, members[2] = {0};
  g_autofree float *centroids = g_new0(float, 2L * width);

  for (guint i = 0; i < count * CELLS; i++)
    members[scores[i / CELLS][i % CELLS] > 0] += scores[i / CELLS][i % CELLS] != 0;
  for (guint i = 0; i < count * CELLS; i++) {
    gboolean is_in = scores[i / CELLS][i % CELLS] > 0;

    if (scores[i / CELLS][i % CELLS] != 0)
      graft_accumulate(centroids + (is_in ? width : 0),
                       patch_at(images[i / CELLS], (int) i % CELLS), 1 / (float) members[is_in],
                       width);
  }
  for (int i = 0; i < width; i++)
    self->direction[i] = centroids[width + i] - centroids[i];

  float square = graft_dot(self->direction, self->direction, width);
  for (int i = 0; i < width; i++)
    self->direction[i] *= members[0] > 0 && members[1] > 0 && square > 0 ? 2 / square : 0;
  self->offset = -1 - graft_dot(centroids, self->direction, width);
}

/* @scores are the seeds, where 0 is undecided. */
static Split *
cluster(const GraftPatches *const *images, guint count, float (*scores)[CELLS], int rounds)
{
  Split *self = g_malloc(sizeof *self + images[0]->width * sizeof(float));

  for (int round = 0; round < rounds; round++) {
    move_centroids(self, images, count, (const float(*)[CELLS]) scores);
    for (guint i = 0; i < count; i++)
      score(self, images[i], scores[i]);
  }
  return self;
}

static void
find_seeds(const GraftPatches *patches, float seeds[CELLS])
{
  g_autofree float *wanted = g_new0(float, patches->width);
  float likeness[CELLS];

  for (int cell = 0; cell < CELLS; cell++)
    if (cell / GRID % (GRID - 1) == 0 || cell % GRID % (GRID - 1) == 0)
      graft_accumulate(wanted, patch_at(patches, cell), -1, patches->width);
  graft_normalise(wanted, patches->width, 0);
  graft_accumulate(wanted, patches->class_token, 1, patches->width);
  for (int cell = 0; cell < CELLS; cell++)
    likeness[cell] = graft_dot(patch_at(patches, cell), wanted, patches->width);
  for (int cell = 0; cell < CELLS; cell++) {
    int above = 0;

    for (int other = 0; other < CELLS; other++)
      above += likeness[other] > likeness[cell];
    seeds[cell] = above < SUBJECT_SEEDS ? 1 : above >= CELLS - BACKGROUND_SEEDS ? -1 : 0;
  }
}

GraftPatches *
graft_patches_load(GraftEmbedder *embedder, const GraftImageFile *file, GError **error)
{
  g_autoptr(GraftImage) image = graft_image_file_load_small(file, LOADED_SIDE, error);
  return image != NULL ? graft_embedder_patches(embedder, image, error) : NULL;
}

GraftSubject *
graft_subject_find(GraftEmbedder *embedder, const GPtrArray *images, const GraftProgress *progress,
                   GError **error)
{
  guint count = MIN(images->len, SAMPLED_IMAGES);
  g_autoptr(GraftSubject) self = g_new0(GraftSubject, 1);
  g_autoptr(GPtrArray) sample = g_ptr_array_new();

  self->sample =
    g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify) graft_patches_free);
  for (guint i = 0; i < count; i++) {
    const GraftImageFile *image = images->pdata[i * images->len / count];
    g_autoptr(GError) cause = NULL;

    if (!graft_progress_report(progress, GRAFT_PHASE_FINDING_SUBJECT, i, count, NULL, error))
      return NULL;
    if (g_hash_table_contains(self->sample, graft_digest_hex(image->digest).text))
      continue;

    GraftPatches *patches = graft_patches_load(embedder, image, &cause);
    if (patches != NULL) {
      g_hash_table_insert(self->sample, g_strdup(graft_digest_hex(image->digest).text), patches);
      g_ptr_array_add(sample, patches);
    } else if (!g_error_matches(cause, GRAFT_ERROR, GRAFT_ERROR_INPUT)) {
      (void) graft_propagate(error, cause);
      return NULL;
    }
  }
  if (sample->len == 0)
    return graft_refuse_null(error, _("None of the images could be read."));

  g_autofree float(*seeds)[CELLS] = g_malloc_n(sample->len, sizeof *seeds);
  for (guint i = 0; i < sample->len; i++)
    find_seeds(sample->pdata[i], seeds[i]);
  self->split = cluster((const GraftPatches *const *) sample->pdata, sample->len, seeds, ROUNDS);
  return g_steal_pointer(&self);
}

/* Cells on the mask's edge are left undecided. */
static gboolean
read_seeds(const GraftImageFile *mask, float seeds[CELLS], GError **error)
{
  g_autoptr(GraftImage) weights = graft_image_file_load(mask, error);
  g_autoptr(GraftImage) cells =
    weights != NULL ? graft_image_scale(weights, (GraftSize){GRID, GRID, 0}) : NULL;

  for (gsize cell = 0; cells != NULL && cell < CELLS; cell++)
    seeds[cell] = (float) ((cells->pixels[3 * cell] > 192) - (cells->pixels[3 * cell] < 64));
  return cells != NULL;
}

static Split *
learn_split(GraftEmbedder *embedder, const GraftImageFile *const *images, guint count,
            const GraftProgress *progress, GError **error)
{
  g_autoptr(GPtrArray) sample = g_ptr_array_new_with_free_func((GDestroyNotify) graft_patches_free);
  float seeds[GRAFT_SAMPLED_MASKS][CELLS];

  for (guint i = 0; i < count; i++) {
    GraftPatches *patches = NULL;

    if (g_cancellable_set_error_if_cancelled(graft_progress_cancellable(progress), error) ||
        !read_seeds(images[i]->mask, seeds[i], error) ||
        (patches = graft_patches_load(embedder, images[i], error)) == NULL)
      return NULL;
    g_ptr_array_add(sample, patches);
  }
  return cluster((const GraftPatches *const *) sample->pdata, count, seeds, 1);
}

GraftSubject *
graft_subject_learn(GraftEmbedder *embedder, const GPtrArray *images, const GraftProgress *progress,
                    GError **error)
{
  guint count = MIN(images->len, GRAFT_SAMPLED_MASKS);
  gsize floats = 1 + graft_embedder_width(embedder);
  GraftDigest key = graft_digest_add_text(graft_embedder_digest(embedder), "subject");
  const GraftImageFile *sample[GRAFT_SAMPLED_MASKS];
  g_autoptr(GraftSubject) self = g_new0(GraftSubject, 1);

  for (guint i = 0; i < count; i++) {
    sample[i] = images->pdata[i * images->len / count];
    key = graft_digest_add(key, (GraftDigest[]){sample[i]->digest, sample[i]->mask->digest},
                           2 * sizeof key);
  }
  self->sample = g_hash_table_new(g_str_hash, g_str_equal);
  self->split = g_malloc_n(floats, sizeof(float));
  if (graft_cache_read(key, (float *) self->split, floats))
    return g_steal_pointer(&self);

  g_free(self->split);
  self->split = learn_split(embedder, sample, count, progress, error);
  if (self->split == NULL)
    return NULL;
  graft_cache_write(key, (const float *) self->split, floats, NULL);
  return g_steal_pointer(&self);
}

void
graft_subject_free(GraftSubject *self)
{
  g_hash_table_unref(self->sample);
  g_free(self->split);
  g_free(self);
}

static void
smooth(float scores[CELLS])
{
  for (int axis = 0; axis < 2; axis++) {
    float before[CELLS];
    int step = axis == 0 ? 1 : GRID;

    memcpy(before, scores, sizeof before);
    for (int cell = 0; cell < CELLS; cell++) {
      int place = cell / step % GRID;

      scores[cell] = (before[place > 0 ? cell - step : cell] + 4 * before[cell] +
                      before[place < GRID - 1 ? cell + step : cell]) /
                     6;
    }
  }
}

/* Connected cells whose scores have one sign. A region is known by its first cell. */
typedef struct {
  int of[CELLS], area[CELLS];
  gboolean meets_edge[CELLS];
} Regions;

static void
flood(Regions *regions, const float scores[CELLS], int first)
{
  int queue[CELLS] = {first}, end = 1;

  regions->of[first] = first;
  for (int next = 0; next < end; next++) {
    for (int side = 0; side < 4; side++) {
      int x = queue[next] % GRID + (side == 0) - (side == 1),
          y = queue[next] / GRID + (side == 2) - (side == 3), cell = y * GRID + x;

      if (MIN(x, y) < 0 || MAX(x, y) >= GRID) {
        regions->meets_edge[first] = TRUE;
      } else if (regions->of[cell] < 0 && (scores[cell] > 0) == (scores[first] > 0)) {
        regions->of[cell] = first;
        queue[end++] = cell;
      }
    }
  }
  regions->area[first] = end;
}

static void
find_regions(Regions *regions, const float scores[CELLS])
{
  *regions = (Regions){0};
  memset(regions->of, -1, sizeof regions->of);
  for (int cell = 0; cell < CELLS; cell++)
    if (regions->of[cell] < 0)
      flood(regions, scores, cell);
}

/* Keeps the region of the cell @kept, or if that is −1 all but specks. Then it fills holes: for a
 * kept region only small ones, since it may be the background around a subject. */
static void
tidy(float scores[CELLS], int kept)
{
  Regions regions;
  int largest = 0;

  find_regions(&regions, scores);
  for (int cell = 0; cell < CELLS; cell++)
    largest = MAX(largest, scores[cell] > 0 ? regions.area[cell] : 0);
  for (int cell = 0; cell < CELLS; cell++)
    if (kept >= 0 ? regions.of[cell] != regions.of[kept]
                  : regions.area[regions.of[cell]] < SMALLEST_PART * largest)
      scores[cell] = -fabsf(scores[cell]);

  find_regions(&regions, scores);
  for (int cell = 0; cell < CELLS; cell++)
    if (scores[cell] <= 0 && !regions.meets_edge[regions.of[cell]] &&
        (kept < 0 || regions.area[regions.of[cell]] <= LARGEST_HOLE))
      scores[cell] = 0.5F;
}

/* The outline is where the interpolated scores cross 0, so it is finer than the patches. */
static guint8 *
draw(const float scores[CELLS], GraftSize size)
{
  g_autoptr(GraftMask) coarse = graft_mask_new((GraftSize){GRID, GRID, 0}, 0);

  for (int cell = 0; cell < CELLS; cell++)
    coarse->levels[cell] = (guint8) lrintf(127.5F * (1 + fminf(fmaxf(scores[cell], -1), 1)));

  g_autoptr(GraftMask) fine = graft_mask_scale(coarse, size);
  guint8 *levels = g_malloc(graft_size_pixels(size));
  for (gsize i = 0; i < graft_size_pixels(size); i++)
    levels[i] = fine->levels[i] > 128 ? 255 : 0;
  return levels;
}

guint8 *
graft_subject_select(const GraftSubject *self, const GraftPatches *patches, GraftSize size)
{
  float scores[CELLS];

  score(self->split, patches, scores);
  smooth(scores);
  for (int cell = 0; cell < CELLS; cell++)
    scores[cell] += MARGIN;
  tidy(scores, -1);
  return draw(scores, size);
}

guint8 *
graft_subject_mask(GraftSubject *self, GraftEmbedder *embedder, const GraftImageFile *image,
                   GraftSize size, GError **error)
{
  const GraftPatches *known =
    g_hash_table_lookup(self->sample, graft_digest_hex(image->digest).text);
  g_autoptr(GraftPatches) loaded =
    known == NULL ? graft_patches_load(embedder, image, error) : NULL;

  if (known == NULL && loaded == NULL)
    return NULL;
  return graft_subject_select(self, known != NULL ? known : loaded, size);
}

guint8 *
graft_select_at(const GraftPatches *patches, double x, double y, GraftSize size)
{
  int clicked = CLAMP((int) (y * GRID), 0, GRID - 1) * GRID + CLAMP((int) (x * GRID), 0, GRID - 1);
  float scores[CELLS];

  for (int cell = 0; cell < CELLS; cell++)
    scores[cell] =
      graft_dot(patch_at(patches, cell), patch_at(patches, clicked), patches->width) - ALIKE;
  g_free(cluster(&patches, 1, &scores, 2));
  smooth(scores);
  scores[clicked] = MAX(scores[clicked], 0.5F);
  tidy(scores, clicked);
  return draw(scores, size);
}

GraftMask *
graft_subject_outline(GraftSubject *subject, GraftEmbedder *embedder, const GraftImageFile *image,
                      GError **error)
{
  GraftSize size = graft_size_fit(image->size, OUTLINE_SIDE);
  g_autofree guint8 *levels = graft_subject_mask(subject, embedder, image, size, error);

  if (levels == NULL)
    return NULL;
  if (memchr(levels, 255, graft_size_pixels(size)) == NULL)
    return graft_refuse_null(error, _("The subject was not found in it"));

  GraftMask *mask = graft_mask_new(size, 0);
  graft_mask_paint(mask, levels, FALSE);
  return mask;
}
