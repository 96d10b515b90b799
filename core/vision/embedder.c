#include "vision/embedder.h"

#include "io/image/levels.h"
#include "networks/dinov2.h"
#include "vision/inference.h"
#include "vision/vectors.h"

/* The processor scales the shorter side to the first, and takes the middle square of the second. */
#define SHORTER_SIDE 256
#define CROP_SIDE 224
#define MOST_ASPECT 8 /* of a longer strip, only so much is scaled */

const GraftOffer graft_embedder_offer = {"DINOv2 Small", "facebook/dinov2-small", "Apache 2.0",
                                         88249960};

/* The network for squares of one side. */
typedef struct {
  int side;
  float *positions;
  const GraftPlan *plan;
} Pass;

struct GraftEmbedder {
  GraftInference *inference;
  GraftVit *vit;
  Pass whole, patches;
  GraftDigest digest;
};

static void
record_once(GraftScope scope, gpointer data)
{
  int patch = ((const GraftVit *) scope.network)->patch;

  graft_dinov2_forward(scope, graft_inference_pixels(scope.graph, patch), NULL);
}

static gboolean
plan_pass(GraftEmbedder *self, Pass *pass, int side, GError **error)
{
  pass->side = side;
  pass->positions = graft_dinov2_positions(self->vit, side, error);
  if (pass->positions == NULL)
    return FALSE;

  GraftScope scope = graft_inference_record(self->inference, &self->vit->parent);
  GraftTensor *tokens =
    graft_dinov2_forward(scope, graft_inference_pixels(scope.graph, side), pass->positions);

  if (pass == &self->whole)
    tokens = graft_op_tokens(tokens, 0, GRAFT_SHAPE(1, 1, self->vit->layers.width));
  pass->plan = graft_inference_plan(self->inference, scope.graph, tokens,
                                    (GraftEntry){.repeats = TRUE}, error);
  return pass->plan != NULL;
}

GraftEmbedder *
graft_embedder_open(const char *source, const GraftOptions *options, const GraftProgress *progress,
                    GError **error)
{
  const GraftOffer *offer = source == NULL ? &graft_embedder_offer : NULL;
  g_autoptr(GraftEmbedder) self = g_new0(GraftEmbedder, 1);

  self->inference = graft_inference_open(options, progress, error);
  if (self->inference == NULL)
    return NULL;
  graft_offer_announce(offer, progress);
  self->vit = (GraftVit *) graft_network_open(
    &(GraftNetwork){&graft_dinov2_class, "dinov2", .role = GRAFT_NETWORK_IMAGE_ENCODER},
    offer != NULL ? offer->id : source, GRAFT_STORAGE_AS_STORED, record_once, NULL, progress,
    error);
  if (self->vit == NULL) {
    graft_offer_explain(offer, error);
    return NULL;
  }

  GraftNetwork *network = &self->vit->parent;
  self->digest = graft_digest_add_text(graft_network_fingerprint(network, (GraftDigest){0}),
                                       self->inference->device->identity);
  return plan_pass(self, &self->whole, CROP_SIDE, error) &&
             plan_pass(self, &self->patches, GRAFT_PATCH_GRID * self->vit->patch, error) &&
             graft_inference_start(self->inference, (GraftNetwork *[]){network, NULL}, progress,
                                   error)
           ? g_steal_pointer(&self)
           : NULL;
}

void
graft_embedder_free(GraftEmbedder *self)
{
  g_clear_pointer(&self->inference, graft_inference_free);
  if (self->vit != NULL)
    graft_network_free(&self->vit->parent);
  g_free(self->whole.positions);
  g_free(self->patches.positions);
  g_free(self);
}

int
graft_embedder_width(const GraftEmbedder *self)
{
  return self->vit->layers.width;
}

GraftDigest
graft_embedder_digest(const GraftEmbedder *self)
{
  return self->digest;
}

/* The middle @part of @image, scaled to @size. */
static float *
scale_middle(const GraftImage *image, GraftSize part, GraftSize size)
{
  g_autofree float *levels = g_new(float, 3 * graft_size_pixels(part));
  gsize left = (image->size.width - part.width) / 2, top = (image->size.height - part.height) / 2;

  for (gsize y = 0; y < (gsize) part.height; y++)
    for (gsize i = 0; i < 3UL * part.width; i++)
      levels[3 * y * part.width + i] =
        image->pixels[3 * ((top + y) * image->size.width + left) + i];
  return graft_levels_resize(levels, part, size, GRAFT_FILTER_BICUBIC);
}

/* Runs @pass on the middle of @levels, which have @size, with ImageNet's normalisation. */
static gboolean
run_pass(GraftEmbedder *self, const Pass *pass, const float *levels, GraftSize size, float *tokens,
         GError **error)
{
  static const float means[] = {0.485F, 0.456F, 0.406F}, deviations[] = {0.229F, 0.224F, 0.225F};
  gsize side = pass->side, left = (size.width - side) / 2, top = (size.height - side) / 2;
  g_autofree float *pixels = g_new(float, 3 * side * side);

  for (gsize y = 0; y < side; y++)
    for (gsize i = 0; i < 3 * side; i++)
      pixels[3 * y * side + i] =
        (levels[3 * ((top + y) * size.width + left) + i] / 255 - means[i % 3]) / deviations[i % 3];
  return graft_inference_run(self->inference, pass->plan, (GraftConditions){0}, pixels, tokens,
                             NULL, error);
}

gboolean
graft_embedder_embed(GraftEmbedder *self, const GraftImage *image, float *embedding, GError **error)
{
  int shorter = MIN(image->size.width, image->size.height);
  GraftSize part = {MIN(image->size.width, MOST_ASPECT * shorter),
                    MIN(image->size.height, MOST_ASPECT * shorter), 0};
  GraftSize size = {SHORTER_SIDE * part.width / shorter, SHORTER_SIDE * part.height / shorter, 0};
  g_autofree float *levels = scale_middle(image, part, size);

  return run_pass(self, &self->whole, levels, size, embedding, error);
}

GraftPatches *
graft_embedder_patches(GraftEmbedder *self, GraftImage *image, GError **error)
{
  int width = graft_embedder_width(self);
  GraftSize size = {self->patches.side, self->patches.side, 0};
  g_autoptr(GraftImage) square = graft_image_scale(image, size);
  g_autofree float *levels = scale_middle(square, size, size);
  g_autoptr(GraftPatches) result =
    g_malloc(sizeof *result + sizeof(float) * (1 + GRAFT_N_PATCHES) * width);

  result->width = width;
  result->patches = result->class_token + width;
  if (!run_pass(self, &self->patches, levels, size, result->class_token, error))
    return NULL;
  for (int i = 0; i <= GRAFT_N_PATCHES; i++)
    graft_normalise(result->class_token + (gsize) i * width, width, 0);
  return g_steal_pointer(&result);
}

void
graft_patches_free(GraftPatches *patches)
{
  g_free(patches);
}
