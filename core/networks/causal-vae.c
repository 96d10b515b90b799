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

static void
encode_frame(Pass *pass, GraftTensor *x)
{
  const GraftCausalVae *vae = pass->vae;
  GraftScope encoder = graft_in(pass->root, "encoder");

  x = conv(pass, graft_in(encoder, "conv_in"), x, kernel_3d, vae->base_width);
  for (int level = 0, index = 0; level < vae->levels; level++) {
    for (int i = 0; i < vae->blocks; i++)
      x = residual(pass, graft_in(encoder, "down_blocks.%d", index++), x, vae->widths[level]);
    if (level + 1 == vae->levels)
      break;

    GraftScope down = graft_in(encoder, "down_blocks.%d", index++);
    x = conv(pass, graft_in(down, "resample.1"), x, kernel_down, graft_channels(x));
    if (vae->halves_time[level] && (x = halve_time(pass, graft_in(down, "time_conv"), x)) == NULL)
      return;
  }
  x = middle(pass, graft_in(encoder, "mid_block"), x);
  x = head(pass, encoder, x, 2 * vae->latents.channels);
  g_ptr_array_add(pass->results,
                  conv(pass, graft_in(pass->root, "quant_conv"), x, kernel_1x1, graft_channels(x)));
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
    x = conv(pass, graft_in(up, "upsamplers.0.time_conv"), x, kernel_time, 2 * width);
  for (int i = 0; i < count; i++) {
    GraftTensor *h = count == 2 ? graft_op_channels(x, i * width, width) : x;

    h = graft_op_upsample(h, 2 * h->shape.dims[1], 2 * h->shape.dims[2]);
    h = conv(pass, graft_in(up, "upsamplers.0.resample.1"), h, kernel_2d, width / 2);
    decode_from(pass, decoder, level - 1, h);
  }
}

static void
decode_frame(Pass *pass, GraftTensor *x)
{
  const GraftCausalVae *vae = pass->vae;
  GraftScope decoder = graft_in(pass->root, "decoder");

  x = conv(pass, graft_in(pass->root, "post_quant_conv"), x, kernel_1x1, vae->latents.channels);
  x = conv(pass, graft_in(decoder, "conv_in"), x, kernel_3d, vae->widths[vae->levels - 1]);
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

/* Single files have Wan's keys, which number the decoder's blocks and upsamplers in one list. */
static void
renumber(const json_t *config, GString *name)
{
  int each = (int) json_integer_value(json_object_get(config, "num_res_blocks")) + 2, n[2];

  if (graft_name_take(name, "decoder.up_blocks.#.resnets.#.", n))
    graft_name_prepend(name, "decoder.upsamples.%d.", n[0] * each + n[1]);
  else if (graft_name_take(name, "decoder.up_blocks.#.upsamplers.0.", n))
    graft_name_prepend(name, "decoder.upsamples.%d.", (n[0] + 1) * each - 1);
}

static const GraftKeyRule rules[] = {
  {".down_blocks.", .to = ".downsamples."},
  {".mid_block.resnets.0.", .to = ".middle.0."},
  {".mid_block.attentions.0.", .to = ".middle.1."},
  {".mid_block.resnets.1.", .to = ".middle.2."},
  {".norm1.", .to = ".residual.0."},
  {".conv1.", .to = ".residual.2."},
  {".norm2.", .to = ".residual.3."},
  {".conv2.", .to = ".residual.6."},
  {".conv_shortcut.", .to = ".shortcut."},
  {".conv_in.", .to = ".conv1."},
  {".norm_out.", .to = ".head.0."},
  {".conv_out.", .to = ".head.2."},
  {"^quant_conv.", .to = "^conv1."},
  {"^post_quant_conv.", .to = "^conv2."},
  {0},
};

static const GraftKeyMap native = {rules, renumber};

static void
infer_config(GraftConfigInference m)
{
  int base = graft_infer_dim(m, 0, "encoder.conv_in.weight");
  int blocks = graft_infer_count(m, "encoder.down_blocks.", ".conv1.");
  int stages = graft_infer_count(m, "encoder.down_blocks.", ".");
  json_t *multiples = json_array(), *halvings = json_array();

  for (int i = 0; i < stages; i += blocks + 1)
    json_array_append_new(
      multiples,
      json_integer(graft_infer_dim(m, 0, "encoder.down_blocks.%d.conv1.weight", i) / base));
  for (int i = blocks; i < stages; i += blocks + 1)
    json_array_append_new(halvings,
                          json_boolean(graft_infer_has(m, "encoder.down_blocks.%d.time_conv.", i)));
  graft_infer_set(m, "temperal_downsample", halvings);
  graft_infer_set(m, "dim_mult", multiples);
  graft_infer_set_int(m, "base_dim", base);
  graft_infer_set_int(m, "num_res_blocks", blocks);
  graft_infer_set_dim(m, "z_dim", 1, "decoder.conv_in.weight");
}

static const GraftNetworkFile single_file = {
  "decoder.norm_out.gamma", {&native}, .infer_config = infer_config};

const char graft_causal_vae_constants[] =
  "{'latents_mean': [-0.7571, -0.7089, -0.9113, 0.1075, -0.1745, 0.9653, -0.1517, 1.5508,"
  " 0.4134, -0.0715, 0.5517, -0.3632, -0.1922, -0.9497, 0.2503, -0.2921],"
  " 'latents_std': [2.8184, 1.4541, 2.3275, 2.6558, 1.2196, 1.7708, 2.6052, 2.0743,"
  " 3.2687, 2.1526, 2.8652, 1.5579, 1.6382, 1.1253, 2.8251, 1.916]}";

const GraftNetworkClass graft_causal_vae_class = {sizeof(GraftCausalVae), "diffusion_pytorch_model",
                                                  .file = &single_file,   .configure = configure,
                                                  .encode = encode,       .decode = decode};
