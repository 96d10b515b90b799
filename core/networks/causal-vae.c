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
configure(gpointer network, GraftConfig *config)
{
  GraftCausalVae *vae = network;
  GraftLatentSpec *latents = &vae->latents;
  g_autofree char *expected = g_strdup_printf(
    "{\"_class_name\": \"%s\", \"attn_scales\": [], \"input_channels\": 3, \"in_channels\": 3,"
    " \"out_channels\": 3, \"is_residual\": false, \"patch_size\": 1}",
    vae->parent.class_name);

  graft_config_expect(config, expected);
  vae->base_width = graft_config_int(config, "base_dim", 96, 1, 1024);
  graft_config_require(config, "decoder_base_dim",
                       graft_config_int(config, "decoder_base_dim", vae->base_width, 1, 1024) ==
                         vae->base_width);
  vae->levels = graft_config_length(config, "dim_mult", 4);
  for (int level = 0; level < vae->levels; level++)
    vae->widths[level] = vae->base_width * graft_config_int_at(config, "dim_mult", level, 1, 16);
  vae->blocks = graft_config_int(config, "num_res_blocks", 2, 1, 8);
  vae->latents.channels = graft_config_int(config, "z_dim", 16, 1, GRAFT_MAX_LATENT_CHANNELS);
  configure_time(vae, config);

  latents->multiple = latents->stride = 1 << (vae->levels - 1);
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
show(Pass *pass, GraftScope scope, GraftTensor *x)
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

static const Kernel cube = {TAPS, 3, {1, 1, 1}}, square = {1, 3, {1, 1, 1}},
                    halving = {1, 3, {2, 0, 1}}, point = {1, 1, {1, 0, 0}},
                    line_in_time = {TAPS, 1, {1, 0, 0}};

/* Over the frames that @layer has been shown. Those before the first are zeros, and left out. */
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
  return apply(show(pass, scope, x), scope, kernel, width, NULL);
}

static GraftTensor *
conv_onto(Pass *pass, GraftScope scope, GraftTensor *x, Kernel kernel, GraftTensor *residual)
{
  return apply(show(pass, scope, x), scope, kernel, graft_channels(residual), residual);
}

/* The reference has no epsilon, and only keeps the length from being 0. */
static GraftTensor *
norm(Pass *pass, GraftScope scope, GraftTensor *x)
{
  Layer *layer = show(pass, scope, x);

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
  h = conv(pass, graft_in(scope, "conv1"), h, cube, width);
  h = graft_op_activate(norm(pass, graft_in(scope, "norm2"), h), GRAFT_SILU);
  if (graft_channels(x) != width)
    x = conv(pass, graft_in(scope, "conv_shortcut"), x, point, width);
  x = conv_onto(pass, graft_in(scope, "conv2"), h, cube, x);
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
  h = conv(pass, graft_in(attention, "to_qkv"), h, point, 3L * width);
  for (gint64 i = 0; i < 3; i++)
    qkv[i] = graft_op_channels(h, i * width, width);
  h = graft_op_attention(qkv[0], qkv[1], qkv[2], 1, (GraftAttentionMask){0});
  x = conv_onto(pass, graft_in(attention, "proj"), h, point, x);
  return residual(pass, graft_in(scope, "resnets.1"), x, width);
}

static GraftTensor *
head(Pass *pass, GraftScope scope, GraftTensor *x, int channels)
{
  x = graft_op_activate(norm(pass, graft_in(scope, "norm_out"), x), GRAFT_SILU);
  return conv(pass, graft_in(scope, "conv_out"), x, cube, channels);
}

/* The first frame passes as it is. After it, every second one gives a result, and the others NULL.
 */
static GraftTensor *
halve_time(Pass *pass, GraftScope scope, GraftTensor *x)
{
  Layer *layer = show(pass, scope, x);

  if (layer->seen == 1)
    return x;
  return layer->seen % 2 == 1 ? apply(layer, scope, line_in_time, graft_channels(x), NULL) : NULL;
}

static void
encode_frame(Pass *pass, GraftTensor *x)
{
  const GraftCausalVae *vae = pass->vae;
  GraftScope encoder = graft_in(pass->root, "encoder");

  x = conv(pass, graft_in(encoder, "conv_in"), x, cube, vae->base_width);
  for (int level = 0, index = 0; level < vae->levels; level++) {
    for (int i = 0; i < vae->blocks; i++)
      x = residual(pass, graft_in(encoder, "down_blocks.%d", index++), x, vae->widths[level]);
    if (level + 1 == vae->levels)
      break;

    GraftScope down = graft_in(encoder, "down_blocks.%d", index++);
    x = conv(pass, graft_in(down, "resample.1"), x, halving, graft_channels(x));
    if (vae->halves_time[level] && (x = halve_time(pass, graft_in(down, "time_conv"), x)) == NULL)
      return;
  }
  x = middle(pass, graft_in(encoder, "mid_block"), x);
  x = head(pass, encoder, x, 2 * vae->latents.channels);
  g_ptr_array_add(pass->results,
                  conv(pass, graft_in(pass->root, "quant_conv"), x, point, graft_channels(x)));
}

/* Where time is doubled, each frame but the first becomes two, side by side in the channels. The
 * first is no part of the others' past. */
static void
decode_from(Pass *pass, GraftScope decoder, int level, GraftTensor *x)
{
  const GraftCausalVae *vae = pass->vae;
  GraftScope up = graft_in(decoder, "up_blocks.%d", vae->levels - 1 - level);
  gint64 width = vae->widths[level];

  for (int i = 0; i <= vae->blocks; i++)
    x = residual(pass, graft_in(up, "resnets.%d", i), x, vae->widths[level]);
  if (level == 0) {
    g_ptr_array_add(pass->results, head(pass, decoder, x, 3));
    return;
  }

  int count = vae->halves_time[level - 1] && pass->results->len > 0 ? 2 : 1;
  if (count == 2)
    x = conv(pass, graft_in(up, "upsamplers.0.time_conv"), x, line_in_time, 2 * width);
  for (int i = 0; i < count; i++) {
    GraftTensor *h = count == 2 ? graft_op_channels(x, i * width, width) : x;

    h = graft_op_upsample(h, 2 * h->shape.dims[1], 2 * h->shape.dims[2]);
    h = conv(pass, graft_in(up, "upsamplers.0.resample.1"), h, square, width / 2);
    decode_from(pass, decoder, level - 1, h);
  }
}

static void
decode_frame(Pass *pass, GraftTensor *x)
{
  const GraftCausalVae *vae = pass->vae;
  GraftScope decoder = graft_in(pass->root, "decoder");

  x = conv(pass, graft_in(pass->root, "post_quant_conv"), x, point, vae->latents.channels);
  x = conv(pass, graft_in(decoder, "conv_in"), x, cube, vae->widths[vae->levels - 1]);
  decode_from(pass, decoder, vae->levels - 1, middle(pass, graft_in(decoder, "mid_block"), x));
}

/* By halves, so that no frame is copied more than a few times. */
static GraftTensor *
join_all(GraftTensor **frames, guint count)
{
  if (count == 1)
    return frames[0];

  GraftTensor *first = join_all(frames, count / 2);
  return graft_op_join(first, join_all(frames + count / 2, count - count / 2));
}

static GraftTensor *
frame_by_frame(GraftScope scope, GraftTensor *clip, void (*take)(Pass *pass, GraftTensor *x))
{
  g_autoptr(GHashTable) layers = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
  g_autoptr(GPtrArray) results = g_ptr_array_new();
  Pass pass = {scope.network, scope, layers, results};
  const gint64 *dims = clip->shape.dims;

  if (clip->shape.rank == 4) {
    take(&pass, clip);
    return results->pdata[0];
  }
  for (gint64 i = 0; i < dims[1]; i++)
    take(&pass,
         graft_op_tokens(clip, i * dims[2] * dims[3], GRAFT_SHAPE(1, dims[2], dims[3], dims[4])));

  dims = ((GraftTensor *) results->pdata[0])->shape.dims;
  return graft_op_tokens(join_all((GraftTensor **) results->pdata, results->len), 0,
                         GRAFT_SHAPE(1, results->len, dims[1], dims[2], dims[3]));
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
