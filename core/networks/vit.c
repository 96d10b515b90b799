#include "networks/vit.h"

#include <math.h>

#define WEIGHT_STEPS 0x1p22 /* Pillow's weights are fixed-point numbers */

static void
configure(gpointer network, GraftConfig *config)
{
  GraftVit *self = network;

  graft_config_expect(config, "{\"model_type\": \"clip_vision_model\", \"num_channels\": 3}");

  int side = graft_config_int(config, "image_size", 224, 1, 1024);
  self->patch = graft_config_int(config, "patch_size", 32, 2, 64);
  graft_config_require(config, "patch_size", side % self->patch == 0);
  graft_clip_layers_configure(&self->layers, config);
  self->layers.tap = self->layers.depth - 1;
  self->embedding = (GraftImageEmbeddingSpec){side, 1 + (side / self->patch) * (side / self->patch),
                                              self->layers.width};
  self->antialias = TRUE;
}

static void
rename_keys(GraftWeights *weights)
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

/* Levels from 0 to 255: [lines, @length, 3] → [@side, lines, 3]. Twice scales both axes. */
static void
resize_and_transpose(const float *from, gint64 lines, int length, int side, gboolean antialias,
                     float *to)
{
  double step = (double) length / side, spread = antialias ? MAX(step, 1) : 1;
  int taps = 2 * (int) ceil(2 * spread) + 1;
  g_autofree double *weights = g_new(double, taps);

  for (int place = 0; place < side; place++) {
    double centre = (place + 0.5) * step - 0.5, total = 0;
    int first = (int) ceil(centre - 2 * spread);

    for (int i = 0; i < taps; i++) {
      gboolean counts = !antialias || (first + i >= 0 && first + i < length);

      weights[i] = counts ? cubic((first + i - centre) / spread, antialias ? -0.5 : -0.75) : 0;
      total += weights[i];
    }
    for (int i = 0; antialias && i < taps; i++)
      weights[i] = round(weights[i] / total * WEIGHT_STEPS) / WEIGHT_STEPS;
    for (gint64 at = 0; at < 3 * lines; at++) {
      double sum = 0;

      for (int i = 0; i < taps; i++)
        sum += weights[i] * from[(at / 3 * length + CLAMP(first + i, 0, length - 1)) * 3 + at % 3];
      *to++ = (float) (antialias ? CLAMP(floor(sum + 0.5), 0, 255) : sum);
    }
  }
}

/* Where value @index of [@lines, @length, 3] is in [@length, @lines, 3]. */
static gint64
transposed(gint64 index, gint64 lines, gint64 length)
{
  return (index / 3 % length * lines + index / 3 / length) * 3 + index % 3;
}

static void
preprocess(gconstpointer network, const float *pixels, GraftSize size, float *result)
{
  static const float means[] = {0.48145466F, 0.4578275F, 0.40821073F},
                     deviations[] = {0.26862954F, 0.26130258F, 0.27577711F};
  const GraftVit *self = network;
  int side = self->embedding.side;
  gboolean antialias = self->antialias;

  /* The order shows in the rounding. Pillow starts with the height if that shrinks far more. */
  gboolean transposes = size.height - side > MAX(2 * (size.width - side), 0);
  int lines = transposes ? size.width : size.height, length = transposes ? size.height : size.width;
  g_autofree float *levels = g_new0(float, 3UL * MAX(lines, side) * MAX(length, side));
  g_autofree float *halfway = g_new0(float, 3UL * side * lines);

  for (gint64 i = 0; i < 3L * lines * length; i++) {
    float level = (pixels[transposes ? transposed(i, lines, length) : i] + 1) * 127.5F;
    levels[i] = antialias ? CLAMP(roundf(level), 0, 255) : level;
  }
  resize_and_transpose(levels, lines, length, side, antialias, halfway);
  resize_and_transpose(halfway, side, lines, side, antialias, levels);
  for (gint64 i = 0; i < 3L * side * side; i++)
    result[i] =
      (levels[transposes ? transposed(i, side, side) : i] / 255 - means[i % 3]) / deviations[i % 3];
}

static void
fill_position_ids(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for (gint32 i = 0; i < count; i++)
    ((gint32 *) values)[i] = i;
}

static GraftTensor *
encode(GraftScope scope, GraftTensor *pixels)
{
  const GraftVit *self = scope.network;
  const GraftClipLayers *clip = &self->layers;
  GraftScope embeddings = graft_in(scope, "embeddings");
  GraftTensor *filters = graft_weight(graft_in(embeddings, "patch_embedding.weight"),
                                      GRAFT_SHAPE(clip->width, 3, self->patch, self->patch));
  GraftTensor *class =
    graft_weight(graft_in(embeddings, "class_embedding"), GRAFT_SHAPE(clip->width));
  GraftTensor *positions = graft_weight(graft_in(embeddings, "position_embedding.weight"),
                                        GRAFT_SHAPE(self->embedding.rows, clip->width));
  GraftTensor *ids = graft_derived(scope, "patches", GRAFT_I32,
                                   GRAFT_SHAPE(1, self->embedding.rows), fill_position_ids);
  GraftTensor *x = graft_op_conv(pixels, filters, (GraftConvGeometry){self->patch, 0, 0},
                                 (GraftEpilogue){.scale = 1});

  x = graft_op_join(graft_op_cast(graft_op_fp32_row(class), x->type), x);
  x = graft_op_add(x, graft_op_embed(ids, positions, NULL));
  x = graft_layer_norm(graft_in(scope, "pre_layrnorm"), x, clip->epsilon); /* sic */
  return graft_clip_layers_forward(clip, scope, x);
}

static const GraftKeyRule native_rules[] = {
  {"^embeddings.class_embedding", .to = "^cls_embedding"},
  {"^embeddings.position_embedding.weight", .to = "^pos_embedding"},
  {"^embeddings.", .to = "^"},
  {"^pre_layrnorm.", .to = "^pre_norm."},
  {"^encoder.layers.", .to = "^transformer."},
  {".layer_norm", .to = ".norm"},
  {".self_attn.q_proj.", .to = ".attn.to_qkv.", 0, 3},
  {".self_attn.k_proj.", .to = ".attn.to_qkv.", 1, 3},
  {".self_attn.v_proj.", .to = ".attn.to_qkv.", 2, 3},
  {".self_attn.out_proj.", .to = ".attn.proj."},
  {".mlp.fc1.", .to = ".mlp.0."},
  {".mlp.fc2.", .to = ".mlp.2."},
  {0},
};

static const GraftKeyMap native = {.rules = native_rules};

/* Shapes do not show the heads and the activation, which are taken to be those of ViT-H. */
static void
infer_config(GraftConfigInference m)
{
  const char *positions = "embeddings.position_embedding.weight";
  int patch = graft_infer_dim(m, 2, "embeddings.patch_embedding.weight");
  int width = graft_infer_dim(m, 0, "embeddings.patch_embedding.weight");
  int rows = graft_infer_dim(m, graft_infer_dim(m, 0, "%s", positions) == 1, "%s", positions);

  graft_infer_set_int(m, "hidden_size", width);
  graft_infer_set_int(m, "patch_size", patch);
  graft_infer_set_int(m, "image_size", MIN(patch, 1024) * (int) lround(sqrt(rows - 1)));
  graft_infer_set_dim(m, "intermediate_size", 0, "encoder.layers.0.mlp.fc1.weight");
  graft_infer_depth(m, "num_hidden_layers", "encoder.layers.", width, GRAFT_DEPTHS({1280, 32}));
  graft_infer_assume(m, graft_constants("{'num_attention_heads': 16, 'hidden_act': 'gelu'}"));
}

static const GraftNetworkFile single_file = {
  "embeddings.class_embedding", {&native}, .infer_config = infer_config};

const GraftNetworkClass graft_vit_class = {sizeof(GraftVit),
                                           "model",
                                           rename_keys,
                                           &single_file,
                                           .configure = configure,
                                           .encode = encode,
                                           .preprocess = preprocess};
