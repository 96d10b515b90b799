#include "vision/tagger.h"

#include "base/file.h"
#include "networks/timm-vit.h"

#include <math.h>

#define TAGS "selected_tags.csv"
#define MAX_TAGS_BYTES (16 * GRAFT_MIB)

static GraftTensor *
classify(GraftScope scope)
{
  int side = ((const GraftVit *) scope.network)->embedding.side;
  return graft_timm_vit_class.encode(scope, graft_inference_pixels(scope.graph, side));
}

static void
check(GraftScope scope, gpointer data)
{
  classify(scope);
}

static GArray *
load_tags(const char *source, const GraftProgress *progress, GError **error)
{
  g_autoptr(GraftRepository) repository = graft_repository_open(source, progress, error);
  g_autofree char *path =
    repository != NULL ? graft_repository_find(repository, "", GRAFT_STRINGS(TAGS), NULL, error)
                       : NULL;
  g_autofree char *text = path != NULL ? graft_file_read_text(path, MAX_TAGS_BYTES, error) : NULL;

  return text != NULL ? graft_tags_parse(text, path, error) : NULL;
}

GraftTagger *
graft_tagger_open(const char *source, GraftInference *inference, const GraftProgress *progress,
                  GError **error)
{
  g_autoptr(GraftTagger) self = g_new0(GraftTagger, 1);

  self->inference = inference;
  self->tags = load_tags(source, progress, error);
  if (self->tags != NULL)
    self->network =
      graft_network_open(&(GraftNetwork){&graft_timm_vit_class, .name = "tagger"}, source,
                         GRAFT_STORAGE_AS_STORED, check, NULL, progress, error);
  if (self->network == NULL)
    return NULL;

  const GraftTimmVit *vit = (const GraftTimmVit *) self->network;
  if (vit->classes != (int) self->tags->len)
    return graft_refuse_null(
      error, _("“%s” has %d classes, but its %s lists %d tags. Download the tagger again."), source,
      vit->classes, TAGS, (int) self->tags->len);

  GraftScope scope = graft_inference_record(inference, self->network);
  self->side = vit->parent.embedding.side;
  self->plan =
    graft_inference_plan(inference, scope.graph, classify(scope), (GraftEntry){0}, error);
  if (self->plan == NULL ||
      !graft_inference_start(inference, (GraftNetwork *[]){self->network, NULL}, progress, error))
    return NULL;
  return g_steal_pointer(&self);
}

void
graft_tagger_free(GraftTagger *self)
{
  g_clear_pointer(&self->network, graft_network_free);
  g_clear_pointer(&self->tags, g_array_unref);
  g_free(self);
}

/* As it was trained: in the middle of a white square, and with blue first. */
static void
prepare(const GraftImage *image, gint64 side, float *square)
{
  double scale = (double) side / MAX(image->size.width, image->size.height);
  GraftSize size = {MAX((int) lround(image->size.width * scale), 1),
                    MAX((int) lround(image->size.height * scale), 1), 0};
  g_autofree float *pixels = g_new(float, 3 * graft_size_pixels(size));
  float *corner = square + 3 * ((side - size.height) / 2 * side + (side - size.width) / 2);

  graft_image_crop(image, (GraftCrop){.scaled = size, .size = size}, pixels);
  for (gint64 i = 0; i < 3 * side * side; i++)
    square[i] = 1;
  for (gint64 row = 0; row < size.height; row++)
    for (gint64 column = 0; column < size.width; column++)
      for (int c = 0; c < 3; c++)
        corner[3 * (row * side + column) + c] = pixels[3 * (row * size.width + column) + 2 - c];
}

float *
graft_tagger_predict(GraftTagger *self, GraftImage *const *images, int count,
                     GCancellable *cancellable, GError **error)
{
  g_autofree float *pixels = g_new(float, 3L * self->side * self->side);
  g_autofree float *logits = g_new0(float, self->tags->len),
                   *means = g_new0(float, self->tags->len);

  for (int i = 0; i < count; i++) {
    prepare(images[i], self->side, pixels);
    if (!graft_inference_run(self->inference, self->plan, (GraftConditions){0}, pixels, logits,
                             cancellable, error))
      return NULL;
    for (guint tag = 0; tag < self->tags->len; tag++)
      means[tag] += 1 / (1 + expf(-logits[tag])) / (float) count;
  }
  return g_steal_pointer(&means);
}
