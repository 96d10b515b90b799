#include "networks/vision-tower.h"

#include "io/image/levels.h"
#include "io/weights/repack.h"
#include "networks/clip.h"

#include <math.h>

#define EPSILON 1e-6F
#define FRAMES 2 /* that a patch spans; a still is both */
#define TABLE "pos_embed.weight"
#define KERNEL "patch_embed.proj.weight"
#define SECOND_KERNEL KERNEL ".1"

static void
configure_qwen3(GraftVisionTower *self, GraftConfig *config)
{
  const char *key = "deepstack_visual_indexes";
  int positions = graft_config_int(config, "num_position_embeddings", 2304, 4, 1 << 20);

  graft_config_expect(config, "{\"hidden_act\": \"gelu_pytorch_tanh\"}");
  self->table_side = (int) sqrt(positions);
  graft_config_require(config, "num_position_embeddings",
                       self->table_side * self->table_side == positions);
  self->n_deepstack = graft_config_length(config, key, GRAFT_MAX_DEEPSTACK);
  for (int i = 0; i < self->n_deepstack; i++)
    self->deepstack[i] =
      (int) json_integer_value(json_array_get(json_object_get(config->root, key), i));
  self->sees_whole_image = G_MAXUINT64;
}

static void
configure_qwen2(GraftVisionTower *self, GraftConfig *config)
{
  const json_t *whole = json_object_get(config->root, "fullatt_block_indexes");

  graft_config_expect(config, "{\"hidden_act\": \"silu\"}");
  self->window =
    graft_config_int(config, "window_size", 112, 2 * self->patch, 4096) / (2 * self->patch);
  for (gsize i = 0; i < json_array_size(whole); i++)
    self->sees_whole_image |=
      1ULL << ((guint64) json_integer_value(json_array_get(whole, i)) % GRAFT_MAX_TOWER_BLOCKS);
}

static void
configure(gpointer network, GraftConfig *whole)
{
  GraftVisionTower *self = network;
  g_autoptr(GraftConfig) config = graft_network_own_config(network, whole);

  graft_config_require(config, "vision_config", json_object_get(config->root, "depth") != NULL);
  graft_config_expect(config, "{\"spatial_merge_size\": 2, \"temporal_patch_size\": 2}");
  self->is_qwen3 = json_object_get(config->root, "num_position_embeddings") != NULL;
  self->width = graft_config_int(config, "hidden_size", 1152, 4, 16384);
  self->hidden_width = graft_config_int(config, "intermediate_size", 4304, 1, 1 << 17);
  self->heads = graft_config_int(config, "num_heads", 16, 1, 256);
  self->blocks = graft_config_int(config, "depth", 27, 1, GRAFT_MAX_TOWER_BLOCKS);
  self->out_width = graft_config_int(config, "out_hidden_size", 3584, 1, 32768);
  self->patch = graft_config_int(config, "patch_size", self->is_qwen3 ? 16 : 14, 1, 64);
  self->channels = 3;
  self->is_mmproj = graft_config_flag(config, "is_mmproj", FALSE);
  graft_config_require(config, "num_heads", self->width % (4 * self->heads) == 0);
  (self->is_qwen3 ? configure_qwen3 : configure_qwen2)(self, config);
  if (whole->error == NULL)
    whole->error = g_steal_pointer(&config->error);
}

static int
nearest_multiple(double side, int step)
{
  return MAX((int) rint(side / step), 1) * step;
}

/* The size that a pipeline scales an image to, before the processor does so again. */
static GraftSize
fit_area(const GraftVisionTower *self, GraftSize size)
{
  double ratio = (double) size.width / size.height, width = sqrt(self->area * ratio);

  if (self->area == 0)
    return size;
  return (GraftSize){nearest_multiple(width, 32), nearest_multiple(width / ratio, 32), 0};
}

GraftSize
graft_vision_tower_grid(const GraftVisionTower *self, GraftSize size)
{
  int side = 2 * self->patch;

  size = fit_area(self, size);
  return (GraftSize){nearest_multiple(size.width, side) / side,
                     nearest_multiple(size.height, side) / side, 0};
}

/* A run of tokens. Those of a window lie together, and the windows in rows. */
typedef struct {
  int first, count;
} Run;

static Run
window_at(const GraftVisionTower *self, GraftSize grid, int row, int column, int *within)
{
  int side = self->window > 0 ? self->window : MAX(grid.width, grid.height);
  int top = row / side * side, left = column / side * side;
  int rows = MIN(side, grid.height - top), columns = MIN(side, grid.width - left);

  *within = (row - top) * columns + column - left;
  return (Run){top * grid.width + left * rows, rows * columns};
}

int
graft_vision_tower_index(const GraftVisionTower *self, GraftSize grid, int row, int column)
{
  int within = 0;
  Run window = window_at(self, grid, row, column, &within);

  return window.first + within;
}

typedef struct {
  const GraftVisionTower *tower;
  int reference;
  GraftSize grid;  /* of its image's tokens */
  int row, column; /* in patches */
  gint64 index;    /* among the patches of all images */
  Run image, window;
} Patch;

static void
for_each_patch(const GraftConditions *conditions, void (*visit)(const Patch *patch, void *data),
               void *data)
{
  Patch patch = {.tower = conditions->network};

  for (; patch.reference < conditions->shape.n_references; patch.reference++) {
    patch.grid =
      graft_vision_tower_grid(patch.tower, conditions->shape.references[patch.reference]);
    patch.image =
      (Run){patch.image.first + patch.image.count, patch.grid.width * patch.grid.height};
    for (patch.row = 0; patch.row < 2 * patch.grid.height; patch.row++) {
      for (patch.column = 0; patch.column < 2 * patch.grid.width; patch.column++) {
        int within = 0;

        patch.window = window_at(patch.tower, patch.grid, patch.row / 2, patch.column / 2, &within);
        patch.window.first += patch.image.first;
        patch.index = 4L * (patch.window.first + within) + patch.row % 2 * 2L + patch.column % 2;
        visit(&patch, data);
      }
    }
  }
}

typedef struct {
  float *levels[GRAFT_MAX_REFERENCES], *values;
} Pixels;

/* The frames that one kernel of the patch embedding takes. */
static int
count_frames(const GraftVisionTower *self)
{
  return self->is_mmproj ? 1 : FRAMES;
}

/* [3, frames, side, side] */
static void
put_pixels(const Patch *patch, void *data)
{
  const Pixels *pixels = data;
  gint64 side = patch->tower->patch, line = 2 * side * patch->grid.width;
  int frames = count_frames(patch->tower);
  const float *corner =
    pixels->levels[patch->reference] + 3 * side * (patch->row * line + patch->column);
  float *to = pixels->values + patch->index * 3 * frames * side * side;

  for (int plane = 0; plane < 3 * frames; plane++) {
    for (gint64 i = 0; i < side * side; i++) {
      float level = corner[3 * (i / side * line + i % side) + plane / frames];
      *to++ =
        patch->tower->is_qwen3 ? level / 127.5F - 1 : graft_clip_normalise(level, plane / frames);
    }
  }
}

static void
fill_pixels(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  const GraftVisionTower *self = conditions->network;
  Pixels pixels = {.values = values};

  for (int i = 0; i < conditions->shape.n_references; i++) {
    GraftSize size = conditions->shape.references[i], fitted = fit_area(self, size),
              grid = graft_vision_tower_grid(self, size);
    GraftSize seen = {2 * self->patch * grid.width, 2 * self->patch * grid.height, 0};
    g_autofree float *levels =
      graft_levels_new(conditions->references[i], size, self->channels, TRUE);
    g_autofree float *scaled = graft_levels_resize(levels, size, fitted, GRAFT_FILTER_LANCZOS);

    pixels.levels[i] = graft_levels_resize(scaled, fitted, seen, GRAFT_FILTER_BICUBIC);
  }
  for_each_patch(conditions, put_pixels, &pixels);
  for (int i = 0; i < conditions->shape.n_references; i++)
    g_free(pixels.levels[i]);
}

static void
put_position(const Patch *patch, void *values)
{
  memcpy((float *) values + 2 * patch->index, (float[]){patch->row, patch->column},
         2 * sizeof(float));
}

static void
fill_positions(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for_each_patch(conditions, put_position, values);
}

static void
put_range(gint32 *ranges, gint64 index, Run run)
{
  ranges[2 * index] = 4 * run.first;
  ranges[2 * index + 1] = 4 * (run.first + run.count);
}

static void
put_image_range(const Patch *patch, void *values)
{
  put_range(values, patch->index, patch->image);
}

static void
put_window_range(const Patch *patch, void *values)
{
  put_range(values, patch->index, patch->window);
}

static void
fill_image_ranges(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for_each_patch(conditions, put_image_range, values);
}

static void
fill_window_ranges(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for_each_patch(conditions, put_window_range, values);
}

typedef struct {
  float *table, *values;
} Table;

/* The table is stretched over the image from corner to corner, and interpolated linearly. */
static void
put_embedding(const Patch *patch, void *data)
{
  const Table *table = data;
  gint64 side = patch->tower->table_side, width = patch->tower->width;
  float y = (float) (patch->row * (side - 1)) / (float) (2 * patch->grid.height - 1),
        x = (float) (patch->column * (side - 1)) / (float) (2 * patch->grid.width - 1);
  gint64 top = MIN((gint64) y, side - 2), left = MIN((gint64) x, side - 2);

  for (gint64 row = top; row < top + 2; row++) {
    for (gint64 column = left; column < left + 2; column++) {
      float weight = (1 - fabsf(y - (float) row)) * (1 - fabsf(x - (float) column));

      for (gint64 c = 0; c < width; c++)
        table->values[patch->index * width + c] +=
          weight * table->table[(row * side + column) * width + c];
    }
  }
}

static void
fill_embeddings(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  const GraftVisionTower *self = conditions->network;
  GraftShape shape = GRAFT_SHAPE((gint64) self->table_side * self->table_side, self->width);
  g_autofree float *table = g_new(float, graft_shape_elements(shape));

  graft_stored_expand(graft_weights_claim(self->parent.weights, TABLE, shape, NULL), 0,
                      graft_shape_elements(shape), table);
  graft_fill_zeros(conditions, sample, values, count);
  for_each_patch(conditions, put_embedding, &(Table){table, values});
}

static GraftTensor *
floats(GraftScope scope, const char *port, gint64 patches, gint64 width, GraftFill *fill)
{
  return graft_op_cast(graft_derived(scope, port, GRAFT_F32, GRAFT_SHAPE(1, patches, width), fill),
                       scope.graph->precision);
}

static GraftTensor *
embed_patches(GraftScope scope, gint64 patches)
{
  const GraftVisionTower *self = scope.network;
  GraftShape kernel = self->is_mmproj
                        ? GRAFT_SHAPE(self->width, 3, self->patch, self->patch)
                        : GRAFT_SHAPE(self->width, 3, FRAMES, self->patch, self->patch);
  GraftTensor *x =
    floats(scope, "patches", patches, graft_shape_elements(kernel) / self->width, fill_pixels);
  GraftEpilogue epilogue = {.scale = 1};

  if (self->is_qwen3) {
    graft_weight(graft_in(scope, TABLE), /* which the host reads */
                 GRAFT_SHAPE((gint64) self->table_side * self->table_side, self->width));
    epilogue.bias =
      graft_weight(graft_in(scope, "patch_embed.proj.bias"), GRAFT_SHAPE(self->width));
    epilogue.addend = floats(scope, "patch_embeddings", patches, self->width, fill_embeddings);
  }
  if (self->is_mmproj)
    epilogue.addend = graft_op_linear(x, graft_weight(graft_in(scope, SECOND_KERNEL), kernel),
                                      (GraftEpilogue){.scale = 1, .addend = epilogue.addend});
  return graft_op_linear(x, graft_weight(graft_in(scope, KERNEL), kernel), epilogue);
}

static GraftTensor *
norm(GraftScope scope, GraftTensor *x)
{
  const GraftVisionTower *self = scope.network;
  return (self->is_qwen3 ? graft_layer_norm : graft_rms_norm)(scope, x, EPSILON);
}

static GraftTensor *
block(GraftScope scope, GraftTensor *x, GraftTensor *angles, GraftTensor *ranges)
{
  const GraftVisionTower *self = scope.network;
  gint64 width = self->width;
  gboolean is_fused = self->is_qwen3 || !self->is_mmproj;
  GraftTensor *h, *qkv[3];

  graft_graph_begin_block(scope.graph);
  h = norm(graft_in(scope, "norm1"), x);
  if (is_fused)
    h = graft_linear(graft_in(scope, "attn.qkv"), h, 3 * width);
  for (int i = 0; i < 3; i++)
    qkv[i] = is_fused ? graft_op_channels(h, i * width, width)
                      : graft_linear(graft_in(scope, "attn.%c", "qkv"[i]), h, width);
  for (int i = 0; i < 2; i++)
    qkv[i] = graft_op_rotate(qkv[i], angles, TRUE);
  h =
    graft_op_attention(qkv[0], qkv[1], qkv[2], self->heads, (GraftAttentionMask){.ranges = ranges});
  x = graft_linear_onto(graft_in(scope, "attn.proj"), h, x);

  h = norm(graft_in(scope, "norm2"), x);
  if (self->is_qwen3) {
    h = graft_linear(graft_in(scope, "mlp.linear_fc1"), h, self->hidden_width);
    x = graft_linear_onto(graft_in(scope, "mlp.linear_fc2"), graft_op_activate(h, GRAFT_TANH_GELU),
                          x);
  } else {
    GraftTensor *gate = graft_linear(graft_in(scope, "mlp.gate_proj"), h, self->hidden_width);

    h = graft_linear(graft_in(scope, "mlp.up_proj"), h, self->hidden_width);
    x = graft_linear_onto(graft_in(scope, "mlp.down_proj"), graft_op_gated(gate, h, GRAFT_SILU), x);
  }
  graft_graph_end_block(scope.graph);
  return x;
}

/* Makes a token of each four patches. Its norm is on each of them, or on all @together. */
static GraftTensor *
merge(GraftScope scope, GraftTensor *x, gboolean together)
{
  const GraftVisionTower *self = scope.network;
  const char *const *names = self->is_qwen3 ? GRAFT_STRINGS("norm", "linear_fc1", "linear_fc2")
                                            : GRAFT_STRINGS("ln_q", "mlp.0", "mlp.2");
  GraftShape merged = GRAFT_SHAPE(1, graft_tokens(x) / 4, 4L * self->width);

  x = norm(graft_in(scope, "%s", names[0]), together ? graft_op_reshape(x, merged) : x);
  x = graft_linear(graft_in(scope, "%s", names[1]), graft_op_reshape(x, merged), 4L * self->width);
  return graft_linear(graft_in(scope, "%s", names[2]), graft_op_activate(x, GRAFT_GELU),
                      self->out_width);
}

GraftImageFeatures
graft_vision_tower_encode(GraftScope scope, const GraftBatchShape *shape)
{
  const GraftVisionTower *self = scope.network;
  int half = self->width / self->heads / 2;
  GraftImageFeatures features = {0};
  gint64 patches = 0;

  for (int i = 0; i < shape->n_references; i++)
    patches += 4 * (gint64) graft_size_pixels(graft_vision_tower_grid(self, shape->references[i]));

  GraftShape each = GRAFT_SHAPE(1, patches, 1, 2);
  GraftTensor *images = shape->n_references > 1
                          ? graft_derived(scope, "image_ranges", GRAFT_I32, each, fill_image_ranges)
                          : NULL;
  GraftTensor *windows =
    self->window > 0 ? graft_derived(scope, "window_ranges", GRAFT_I32, each, fill_window_ranges)
                     : NULL;
  GraftTensor *angles = graft_derived_angles(scope, "patch_positions", 1, patches,
                                             (GraftRotary){{half, half}, 10000}, fill_positions);
  GraftTensor *x = embed_patches(scope, patches);

  for (int i = 0; i < self->blocks; i++) {
    x = block(graft_in(scope, "blocks.%d", i), x, angles,
              self->sees_whole_image >> i & 1 ? images : windows);
    for (int k = 0; k < self->n_deepstack; k++)
      if (self->deepstack[k] == i)
        features.deepstack[k] =
          merge(graft_in(scope, "deepstack_merger_list.%d", self->is_mmproj ? i : k), x, TRUE);
  }
  features.tokens = merge(graft_in(scope, "merger"), x, FALSE);
  return features;
}

/* A folder has it in the language model's files. */
static void
rename_keys(GraftWeights *weights)
{
  graft_weights_narrow(weights, "visual.");
}

static json_t *
list_deepstack_blocks(GraftConfigInference m)
{
  json_t *blocks = json_array();

  for (int i = 0; i < GRAFT_MAX_TOWER_BLOCKS; i++)
    if (graft_infer_has(m, "deepstack_merger_list.%d.", i))
      json_array_append_new(blocks, json_integer(i));
  return blocks;
}

static void
infer_config(GraftConfigInference m)
{
  gboolean is_qwen3 = graft_infer_has(m, TABLE), is_mmproj = graft_infer_has(m, SECOND_KERNEL);
  int width = graft_infer_dim(m, 0, KERNEL);

  graft_infer_set_int(m, "hidden_size", width);
  graft_infer_set_dim(m, "patch_size", 3, KERNEL);
  graft_infer_set_dim(m, "intermediate_size", 1,
                      is_qwen3 ? "blocks.0.mlp.linear_fc2.weight"
                               : "blocks.0.mlp.down_proj.weight");
  graft_infer_set_dim(m, "out_hidden_size", 0,
                      is_qwen3 ? "merger.linear_fc2.weight" : "merger.mlp.2.weight");
  graft_infer_depth(m, "depth", "blocks.", width, GRAFT_DEPTHS({1024, 24}, {1152, 27}, {1280, 32}));
  if (is_qwen3)
    graft_infer_set_dim(m, "num_position_embeddings", 0, TABLE);
  if (is_mmproj)
    graft_infer_set(m, "is_mmproj", json_true());
  if (is_mmproj && is_qwen3)
    graft_infer_assume(m, json_pack("{s:o}", "deepstack_visual_indexes", list_deepstack_blocks(m)));
  graft_infer_assume(m, graft_constants(!is_qwen3 ? "{'fullatt_block_indexes': [7, 15, 23, 31]}"
                                        : width == 1024
                                          ? "{'deepstack_visual_indexes': [5, 11, 17]}"
                                          : "{'deepstack_visual_indexes': [8, 16, 24]}"));
}

static const GraftNetworkFile single_file = {KERNEL, .infer_config = infer_config};

const GraftNetworkClass graft_vision_tower_class = {
  sizeof(GraftVisionTower),     "model", rename_keys, &single_file, .configure = configure,
  .config_key = "vision_config"};
