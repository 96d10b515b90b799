#include "networks/vit.h"

#include <math.h>

#define WEIGHT_STEPS 0x1p22 /* Pillow's weights are fixed-point numbers */

gboolean
graft_vit_configure(GraftVit *self, GraftConfig *config, GraftFirstFrameSpec *spec, GError **error)
{
  graft_config_expect(config, "{\"model_type\": \"clip_vision_model\", \"num_channels\": 3}");
  self->side = graft_config_int(config, "image_size", 224, 1, 1024);
  self->patch = graft_config_int(config, "patch_size", 32, 2, 64);
  graft_config_require(config, "patch_size", self->side % self->patch == 0);
  graft_clip_configure_layers(&self->layers, config);
  self->layers.positions = 1 + (self->side / self->patch) * (self->side / self->patch);
  self->layers.tap = self->layers.layers - 1;
  self->layers.sees_all = TRUE;
  *spec = (GraftFirstFrameSpec){self->side, self->layers.positions, self->layers.width};
  return graft_config_check(config, error);
}

void
graft_vit_rename_keys(GraftWeights *weights)
{
  graft_weights_rename(weights, "vision_model.", "");
}

/* Keys' kernel (1981), whose slope at 1 is @a. */
static double
cubic(double x, double a)
{
  x = fabs(x);
  if (x < 1)
    return 1 - (a + 3) * x * x + (a + 2) * x * x * x;
  return x < 2 ? a * (x - 1) * (x - 2) * (x - 2) : 0;
}

/* Levels from 0 to 255: [lines, @length, 3] → [@side, lines, 3]. Twice over, that scales both ways.
 */
static void
scale_and_turn(const float *from, gint64 lines, int length, int side, gboolean smooths, float *to)
{
  double step = (double) length / side, spread = smooths ? MAX(step, 1) : 1;
  int taps = 2 * (int) ceil(2 * spread) + 1;
  g_autofree double *weights = g_new(double, taps);

  for (int place = 0; place < side; place++) {
    double centre = (place + 0.5) * step - 0.5, total = 0;
    int first = (int) ceil(centre - 2 * spread);

    for (int i = 0; i < taps; i++) {
      gboolean counts = !smooths || (first + i >= 0 && first + i < length);

      weights[i] = counts ? cubic((first + i - centre) / spread, smooths ? -0.5 : -0.75) : 0;
      total += weights[i];
    }
    for (int i = 0; smooths && i < taps; i++)
      weights[i] = round(weights[i] / total * WEIGHT_STEPS) / WEIGHT_STEPS;
    for (gint64 at = 0; at < 3 * lines; at++) {
      double sum = 0;

      for (int i = 0; i < taps; i++)
        sum += weights[i] * from[(at / 3 * length + CLAMP(first + i, 0, length - 1)) * 3 + at % 3];
      *to++ = (float) (smooths ? CLAMP(floor(sum + 0.5), 0, 255) : sum);
    }
  }
}

/* Where value @index of [@lines, @length, 3] is in [@length, @lines, 3]. */
static gint64
turned(gint64 index, gint64 lines, gint64 length)
{
  return (index / 3 % length * lines + index / 3 / length) * 3 + index % 3;
}

void
graft_vit_view(const GraftVit *self, const float *pixels, GraftSize size, gboolean smooths,
               float *view)
{
  static const float means[] = {0.48145466F, 0.4578275F, 0.40821073F},
                     deviations[] = {0.26862954F, 0.26130258F, 0.27577711F};
  int side = self->side;

  /* The order shows in the rounding. Pillow starts with the height if that shrinks far more. */
  gboolean turns = size.height - side > MAX(2 * (size.width - side), 0);
  int lines = turns ? size.width : size.height, length = turns ? size.height : size.width;
  g_autofree float *levels = g_new0(float, 3UL * MAX(lines, side) * MAX(length, side));
  g_autofree float *halfway = g_new0(float, 3UL * side * lines);

  for (gint64 i = 0; i < 3L * lines * length; i++) {
    float level = (pixels[turns ? turned(i, lines, length) : i] + 1) * 127.5F;
    levels[i] = smooths ? CLAMP(roundf(level), 0, 255) : level;
  }
  scale_and_turn(levels, lines, length, side, smooths, halfway);
  scale_and_turn(halfway, side, lines, side, smooths, levels);
  for (gint64 i = 0; i < 3L * side * side; i++)
    view[i] = (levels[turns ? turned(i, side, side) : i] / 255 - means[i % 3]) / deviations[i % 3];
}

static void
fill_counting(const GraftModel *model, const GraftConditions *conditions, int sample, void *values,
              gint64 count)
{
  for (gint32 i = 0; i < count; i++)
    ((gint32 *) values)[i] = i;
}

GraftTensor *
graft_vit_encode(const GraftVit *self, GraftScope scope, GraftTensor *view)
{
  const GraftClip *clip = &self->layers;
  GraftScope embeddings = graft_in(scope, "embeddings");
  GraftTensor *filters = graft_weight(graft_in(embeddings, "patch_embedding.weight"),
                                      GRAFT_SHAPE(clip->width, 3, self->patch, self->patch));
  GraftTensor *class =
    graft_weight(graft_in(embeddings, "class_embedding"), GRAFT_SHAPE(clip->width));
  GraftTensor *positions = graft_weight(graft_in(embeddings, "position_embedding.weight"),
                                        GRAFT_SHAPE(clip->positions, clip->width));
  GraftTensor *places = graft_derived(scope.graph, "patches", GRAFT_I32,
                                      GRAFT_SHAPE(1, clip->positions), fill_counting);
  GraftTensor *x = graft_op_conv(view, filters, (GraftConvGeometry){self->patch, 0, 0},
                                 (GraftEpilogue){.scale = 1});

  x = graft_op_join(graft_op_cast(graft_op_fp32_row(class), x->type), x);
  x = graft_op_add(x, graft_op_embed(places, positions, NULL));
  x = graft_layer_norm(graft_in(scope, "pre_layrnorm"), x, clip->epsilon); /* sic */
  return graft_clip_tap(clip, scope, x);
}
