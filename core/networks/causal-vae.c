#include "networks/causal-vae.h"

#define TAPS 3 /* frames that a 3D convolution sees */

static void
configure_time(GraftCausalVae *vae, GraftConfig *config)
{
  const json_t *flags = json_object_get(config->root, "temperal_downsample"); /* sic */

  graft_config_require(config, "temperal_downsample", flags == NULL || json_is_array(flags));
  vae->frame_step = 1;
  for (int level = 0; level + 1 < vae->levels; level++) {
    vae->halves_time[level] =
      flags != NULL ? json_is_true(json_array_get(flags, level)) : level > 0;
    vae->frame_step <<= vae->halves_time[level];
  }
}

static void
configure_pixels(GraftCausalVae *vae, GraftConfig *config)
{
  int channels = graft_config_int(config, "in_channels", 3, 3, 12);

  vae->has_patches = graft_config_int(config, "patch_size", 1, 1, 2) == 2;
  vae->latents.has_alpha = channels == 4;
  graft_config_require(config, "in_channels", vae->has_patches ? channels == 12 : channels <= 4);
  graft_config_int(config, "out_channels", channels, channels, channels);
}

/* The published shortcuts make twice the channels of two frames, or keep those of one. Going up,
 * they keep the channels or halve them. */
static gboolean
has_shortcuts(const GraftCausalVae *vae, int level)
{
  int before = level > 0 ? vae->widths[level - 1] : vae->base_width;
  return vae->widths[level] == before << vae->halves_time[level];
}

static void
configure(gpointer network, GraftConfig *config)
{
  GraftCausalVae *vae = network;
  GraftLatentSpec *latents = &vae->latents;

  graft_config_choice(config, "_class_name", GRAFT_STRINGS(vae->parent.class_name));
  graft_config_expect(config, "{\"attn_scales\": [], \"input_channels\": 3}");
  configure_pixels(vae, config);
  vae->is_residual = graft_config_flag(config, "is_residual", FALSE);
  vae->base_width = graft_config_int(config, "base_dim", 96, 1, 1024);
  vae->decoder_base_width = graft_config_int(config, "decoder_base_dim", vae->base_width, 1, 1024);
  vae->levels = graft_config_length(config, "dim_mult", vae->is_residual ? 5 : 4);
  for (int level = 0; level < vae->levels; level++)
    vae->widths[level] = vae->base_width * graft_config_int_at(config, "dim_mult", level, 1, 16);
  vae->blocks = graft_config_int(config, "num_res_blocks", 2, 1, 8);
  vae->latents.channels = graft_config_int(config, "z_dim", 16, 1, GRAFT_MAX_LATENT_CHANNELS);
  configure_time(vae, config);
  for (int level = 0; vae->is_residual && level < vae->levels; level++)
    graft_config_require(config, "dim_mult", has_shortcuts(vae, level));

  latents->multiple = latents->stride = 1 << (vae->levels - 1 + vae->has_patches);
  graft_config_numbers(config, "latents_mean", latents->mean, latents->channels);
  graft_config_numbers(config, "latents_std", latents->scale, latents->channels);
  for (int c = 0; c < latents->channels; c++) {
    graft_config_require(config, "latents_std", latents->scale[c] > 0);
    latents->scale[c] = 1 / latents->scale[c];
  }
}

/* What a layer keeps from frame to frame. Each is indexed by how many frames it lies back. */
typedef struct {
  GraftTensor *weights[TAPS], *bias;
  GraftTensor *inputs[TAPS];
  int seen;
} Layer;

/* One clip's way through the encoder or the decoder. */
typedef struct {
  const GraftCausalVae *vae;
  GraftScope root;
  GHashTable *layers; /* by path */
  GPtrArray *results; /* frames */
} Pass;

static Layer *
push_frame(Pass *pass, GraftScope scope, GraftTensor *x)
{
  Layer *layer = g_hash_table_lookup(pass->layers, scope.path);

  if (layer == NULL) {
    layer = g_new0(Layer, 1);
    g_hash_table_insert(pass->layers, (gpointer) scope.path, layer);
  }
  for (int lag = TAPS - 1; lag > 0; lag--)
    layer->inputs[lag] = layer->inputs[lag - 1];
  layer->inputs[0] = x;
  layer->seen++;
  return layer;
}

typedef struct {
  int taps, side;
  GraftConvGeometry geometry;
} Kernel;

static const Kernel kernel_3d = {TAPS, 3, {1, 1, 1}}, kernel_2d = {1, 3, {1, 1, 1}},
                    kernel_down = {1, 3, {2, 0, 1}}, kernel_1x1 = {1, 1, {1, 0, 0}},
                    kernel_time = {TAPS, 1, {1, 0, 0}};

/* Over the frames that @layer has seen. Those before the first are zeros, and left out. */
static GraftTensor *
apply(Layer *layer, GraftScope scope, Kernel kernel, gint64 width, GraftTensor *sum)
{
  GraftShape shape = GRAFT_SHAPE(width, graft_channels(layer->inputs[0]), kernel.side, kernel.side);

  for (int lag = 0; lag < MIN(kernel.taps, layer->seen); lag++) {
    if (layer->weights[lag] == NULL)
      layer->weights[lag] = graft_weight(
        lag == 0 ? graft_in(scope, "weight") : graft_in(scope, "weight@%d", lag), shape);
    if (layer->bias == NULL)
      layer->bias = graft_weight(graft_in(scope, "bias"), GRAFT_SHAPE(width));
    sum = graft_op_conv(layer->inputs[lag], layer->weights[lag], kernel.geometry,
                        (GraftEpilogue){lag == 0 ? layer->bias : NULL, sum, 1});
  }
  return sum;
}

static GraftTensor *
conv(Pass *pass, GraftScope scope, GraftTensor *x, Kernel kernel, gint64 width)
{
  return apply(push_frame(pass, scope, x), scope, kernel, width, NULL);
}

static GraftTensor *
conv_onto(Pass *pass, GraftScope scope, GraftTensor *x, Kernel kernel, GraftTensor *residual)
{
  return apply(push_frame(pass, scope, x), scope, kernel, graft_channels(residual), residual);
}

/* The reference has no epsilon, and only keeps the length from being 0. */
static GraftTensor *
norm(Pass *pass, GraftScope scope, GraftTensor *x)
{
  Layer *layer = push_frame(pass, scope, x);

  if (layer->weights[0] == NULL)
    layer->weights[0] = graft_weight(graft_in(scope, "gamma"), GRAFT_SHAPE(graft_channels(x)));
  return graft_op_rms_norm(x, layer->weights[0], 1e-26F);
}

static GraftTensor *
residual(Pass *pass, GraftScope scope, GraftTensor *x, int width)
{
  GraftTensor *h;

  graft_graph_begin_block(scope.graph);
  h = graft_op_activate(norm(pass, graft_in(scope, "norm1"), x), GRAFT_SILU);
  h = conv(pass, graft_in(scope, "conv1"), h, kernel_3d, width);
  h = graft_op_activate(norm(pass, graft_in(scope, "norm2"), h), GRAFT_SILU);
  if (graft_channels(x) != width)
    x = conv(pass, graft_in(scope, "conv_shortcut"), x, kernel_1x1, width);
  x = conv_onto(pass, graft_in(scope, "conv2"), h, kernel_3d, x);
  graft_graph_end_block(scope.graph);
  return x;
}

/* Attention stays within a frame. */
static GraftTensor *
middle(Pass *pass, GraftScope scope, GraftTensor *x)
{
  GraftScope attention = graft_in(scope, "attentions.0");
  int width = (int) graft_channels(x);
  GraftTensor *qkv[3], *h;

  x = residual(pass, graft_in(scope, "resnets.0"), x, width);
  h = norm(pass, graft_in(attention, "norm"), x);
  h = conv(pass, graft_in(attention, "to_qkv"), h, kernel_1x1, 3L * width);
  for (gint64 i = 0; i < 3; i++)
    qkv[i] = graft_op_channels(h, i * width, width);
  h = graft_op_attention(qkv[0], qkv[1], qkv[2], 1, (GraftAttentionMask){0});
  x = conv_onto(pass, graft_in(attention, "proj"), h, kernel_1x1, x);
  return residual(pass, graft_in(scope, "resnets.1"), x, width);
}

static GraftTensor *
head(Pass *pass, GraftScope scope, GraftTensor *x, int channels)
{
  x = graft_op_activate(norm(pass, graft_in(scope, "norm_out"), x), GRAFT_SILU);
  return conv(pass, graft_in(scope, "conv_out"), x, kernel_3d, channels);
}

/* The first frame passes as it is. Every second one after it gives a result, the rest NULL. */
static GraftTensor *
halve_time(Pass *pass, GraftScope scope, GraftTensor *x)
{
  Layer *layer = push_frame(pass, scope, x);

  if (layer->seen == 1)
    return x;
  return layer->seen % 2 == 1 ? apply(layer, scope, kernel_time, graft_channels(x), NULL) : NULL;
}

static GraftTensor *
average_patches(GraftTensor *x)
{
  gint64 width = graft_channels(x);
  GraftTensor *corners[4];

  x = graft_op_patch(x, TRUE);
  for (int i = 0; i < 4; i++)
    corners[i] = graft_op_channels(x, i * width, width);
  return graft_op_modulate(graft_fold(graft_op_add, corners, 4),
                           (GraftModulation){.offset = 0.25F});
}

/* Where time is halved, the channels of the last frame and of this one alternate. Before the first
 * frame are zeros. Of two frames only the second has a shortcut, and the other NULL. */
static GraftTensor *
shortcut_down(Pass *pass, GraftScope scope, int level, GraftTensor *x)
{
  if (level + 1 == pass->vae->levels)
    return x;
  x = average_patches(x);
  if (!pass->vae->halves_time[level])
    return x;

  const Layer *layer = push_frame(pass, scope, x);
  if (layer->seen % 2 == 0)
    return NULL;

  GraftTensor *before =
    layer->seen > 1 ? layer->inputs[1] : graft_op_modulate(x, (GraftModulation){0});
  GraftTensor *both = graft_op_concat(before, x);
  return graft_op_transpose(both, (GraftMatrices){2, graft_channels(x), 1}, both->shape);
}

/* NULL for a frame that a later one will take in. */
static GraftTensor *
encode_level(Pass *pass, GraftScope encoder, int level, GraftTensor *x)
{
  const GraftCausalVae *vae = pass->vae;
  GraftScope own = graft_in(encoder, "down_blocks.%d", level);
  GraftTensor *shortcut = vae->is_residual ? shortcut_down(pass, own, level, x) : NULL;
  int first = level * (vae->blocks + 1); /* without shortcuts, all levels' stages are one list */

  for (int i = 0; i < vae->blocks; i++)
    x = residual(pass,
                 vae->is_residual ? graft_in(own, "resnets.%d", i)
                                  : graft_in(encoder, "down_blocks.%d", first + i),
                 x, vae->widths[level]);
  if (level + 1 < vae->levels) {
    GraftScope down = vae->is_residual ? graft_in(own, "downsampler")
                                       : graft_in(encoder, "down_blocks.%d", first + vae->blocks);

    x = conv(pass, graft_in(down, "resample.1"), x, kernel_down, graft_channels(x));
    if (vae->halves_time[level])
      x = halve_time(pass, graft_in(down, "time_conv"), x);
  }
  return shortcut != NULL ? graft_op_add(x, shortcut) : x;
}

/* In each of its patches the column comes before the row. */
static GraftTensor *
swap_corners(GraftTensor *patches)
{
  return graft_op_transpose(patches, (GraftMatrices){2, 2, 1}, patches->shape);
}

static void
encode_frame(Pass *pass, GraftTensor *x)
{
  const GraftCausalVae *vae = pass->vae;
  GraftScope encoder = graft_in(pass->root, "encoder");

  if (vae->has_patches)
    x = swap_corners(graft_op_patch(x, FALSE));
  x = conv(pass, graft_in(encoder, "conv_in"), x, kernel_3d, vae->base_width);
  for (int level = 0; level < vae->levels; level++)
    if ((x = encode_level(pass, encoder, level, x)) == NULL)
      return;
  x = middle(pass, graft_in(encoder, "mid_block"), x);
  x = head(pass, encoder, x, 2 * vae->latents.channels);
  g_ptr_array_add(pass->results,
                  conv(pass, graft_in(pass->root, "quant_conv"), x, kernel_1x1, graft_channels(x)));
}

static GraftTensor *
double_sides(GraftTensor *x)
{
  return graft_op_upsample(x, 2 * x->shape.dims[1], 2 * x->shape.dims[2]);
}

/* Where the channels are halved, the even and the odd ones go to the two frames that @x becomes, or
 * to alternate rows if @frame is −1. */
static GraftTensor *
shortcut_up(GraftTensor *x, gint64 width, int frame)
{
  if (graft_channels(x) == width)
    return double_sides(x);
  x = graft_op_transpose(x, (GraftMatrices){width, 2, 1}, x->shape);
  if (frame >= 0)
    return double_sides(graft_op_channels(x, frame * width, width));
  return graft_op_unpatch(graft_op_repeat_heads(x, width, 2), TRUE);
}

static int
decoder_width(const GraftCausalVae *vae, int level)
{
  return vae->widths[level] / vae->base_width * vae->decoder_base_width;
}

/* Where time is doubled, each frame but the first becomes two, side by side in the channels. The
 * first is no part of the others' past. */
static void
decode_from(Pass *pass, GraftScope decoder, int level, GraftTensor *input)
{
  const GraftCausalVae *vae = pass->vae;
  GraftScope up = graft_in(decoder, "up_blocks.%d", vae->levels - 1 - level);
  gint64 width = decoder_width(vae, level);
  GraftTensor *x = input;

  for (int i = 0; i <= vae->blocks; i++)
    x = residual(pass, graft_in(up, "resnets.%d", i), x, (int) width);
  if (level == 0) {
    x = head(pass, decoder, x, vae->has_patches ? 12 : 3 + vae->latents.has_alpha);
    g_ptr_array_add(pass->results, vae->has_patches ? graft_op_unpatch(swap_corners(x), FALSE) : x);
    return;
  }

  gboolean doubles = vae->halves_time[level - 1];
  int count = doubles && pass->results->len > 0 ? 2 : 1;

  up = graft_in(up, vae->is_residual ? "upsampler" : "upsamplers.0");
  if (count == 2)
    x = conv(pass, graft_in(up, "time_conv"), x, kernel_time, 2 * width);
  for (int i = 0; i < count; i++) {
    GraftTensor *h = double_sides(count == 2 ? graft_op_channels(x, i * width, width) : x);

    if (vae->is_residual)
      h = conv_onto(pass, graft_in(up, "resample.1"), h, kernel_2d,
                    shortcut_up(input, width, doubles ? 2 - count + i : -1));
    else
      h = conv(pass, graft_in(up, "resample.1"), h, kernel_2d, width / 2);
    decode_from(pass, decoder, level - 1, h);
  }
}

static void
decode_frame(Pass *pass, GraftTensor *x)
{
  const GraftCausalVae *vae = pass->vae;
  GraftScope decoder = graft_in(pass->root, "decoder");

  x = conv(pass, graft_in(pass->root, "post_quant_conv"), x, kernel_1x1, vae->latents.channels);
  x = conv(pass, graft_in(decoder, "conv_in"), x, kernel_3d, decoder_width(vae, vae->levels - 1));
  decode_from(pass, decoder, vae->levels - 1, middle(pass, graft_in(decoder, "mid_block"), x));
}

static GraftTensor *
frame_by_frame(GraftScope scope, GraftTensor *clip,
               void (*record_frame)(Pass *pass, GraftTensor *x))
{
  g_autoptr(GHashTable) layers = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
  g_autoptr(GPtrArray) results = g_ptr_array_new();
  Pass pass = {scope.network, scope, layers, results};
  const gint64 *dims = clip->shape.dims;

  if (clip->shape.rank == 4) {
    record_frame(&pass, clip);
    return results->pdata[0];
  }
  for (gint64 i = 0; i < dims[1]; i++)
    record_frame(&pass, graft_op_tokens(clip, i * dims[2] * dims[3],
                                        GRAFT_SHAPE(1, dims[2], dims[3], dims[4])));

  dims = ((GraftTensor *) results->pdata[0])->shape.dims;
  return graft_op_tokens(graft_fold(graft_op_join, (GraftTensor **) results->pdata, results->len),
                         0, GRAFT_SHAPE(1, results->len, dims[1], dims[2], dims[3]));
}

static GraftTensor *
encode(GraftScope scope, GraftTensor *pixels)
{
  return frame_by_frame(scope, pixels, encode_frame);
}

static GraftTensor *
decode(GraftScope scope, GraftTensor *latents)
{
  return frame_by_frame(scope, latents, decode_frame);
}

const GraftNetworkClass graft_causal_vae_class = {
  sizeof(GraftCausalVae), "diffusion_pytorch_model", .file = &graft_causal_vae_file,
  .configure = configure, .encode = encode,          .decode = decode};
