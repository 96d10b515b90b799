#include "networks/vae.h"

#include "networks/resnet-block.h"

#define EPSILON 1e-6F

static void
configure(gpointer network, GraftConfig *config)
{
  GraftVae *vae = network;

  graft_config_choice(config, "_class_name", GRAFT_STRINGS(vae->parent.class_name));
  graft_config_expect(config, "{\"act_fn\": \"silu\", \"in_channels\": 3, \"out_channels\": 3,"
                              " \"latents_mean\": null, \"latents_std\": null}");
  vae->levels = graft_config_length(config, "block_out_channels", 4);
  for (int level = 0; level < vae->levels; level++) {
    vae->widths[level] = graft_config_int_at(config, "block_out_channels", level, 1, 8192);
    vae->decoder_widths[level] =
      graft_config_int_at(config, "decoder_block_out_channels", level, vae->widths[level], 8192);
    graft_config_choice_at(config, "down_block_types", level, GRAFT_STRINGS("DownEncoderBlock2D"));
    graft_config_choice_at(config, "up_block_types", level, GRAFT_STRINGS("UpDecoderBlock2D"));
  }
  vae->blocks = graft_config_int(config, "layers_per_block", 1, 1, 8);
  vae->groups = graft_config_int(config, "norm_num_groups", 32, 1, 8192);
  vae->latents.channels =
    graft_config_int(config, "latent_channels", 4, 1, GRAFT_MAX_LATENT_CHANNELS / 4);
  vae->middle_attention = graft_config_flag(config, "mid_block_add_attention", TRUE);
  vae->quant_conv = graft_config_flag(config, "use_quant_conv", TRUE);
  vae->post_quant_conv = graft_config_flag(config, "use_post_quant_conv", TRUE);
  vae->latents.multiple = vae->latents.stride = 1 << (vae->levels - 1);
  for (int c = 0; c < vae->latents.channels; c++) {
    vae->latents.scale[c] = (float) graft_config_positive(config, "scaling_factor", 0.18215);
    vae->latents.mean[c] = (float) graft_config_number(config, "shift_factor", 0);
  }
}

static GraftTensor *
residual(const GraftVae *vae, GraftScope scope, int index, GraftTensor *x, int width)
{
  return graft_resnet_block(graft_in(scope, "resnets.%d", index), x, NULL, width,
                            (GraftGroupNorm){vae->groups, EPSILON});
}

static GraftTensor *
attention_block(const GraftVae *vae, GraftScope scope, GraftTensor *x)
{
  graft_graph_begin_block(scope.graph);

  GraftTensor *h =
    graft_group_norm(graft_in(scope, "group_norm"), x, vae->groups, EPSILON, GRAFT_IDENTITY);
  GraftTensor *q = graft_linear(graft_in(scope, "to_q"), h, graft_channels(x));
  GraftTensor *k = graft_linear(graft_in(scope, "to_k"), h, graft_channels(x));
  GraftTensor *v = graft_linear(graft_in(scope, "to_v"), h, graft_channels(x));

  x = graft_linear_onto(graft_in(scope, "to_out.0"),
                        graft_op_attention(q, k, v, 1, (GraftAttentionMask){0}), x);
  graft_graph_end_block(scope.graph);
  return x;
}

static GraftTensor *
middle(const GraftVae *vae, GraftScope scope, GraftTensor *x)
{
  int width = (int) graft_channels(x);

  x = residual(vae, scope, 0, x, width);
  if (vae->middle_attention)
    x = attention_block(vae, graft_in(scope, "attentions.0"), x);
  return residual(vae, scope, 1, x, width);
}

static GraftTensor *
head(const GraftVae *vae, GraftScope scope, GraftTensor *x, int channels)
{
  x = graft_group_norm(graft_in(scope, "conv_norm_out"), x, vae->groups, EPSILON, GRAFT_SILU);
  return graft_conv(graft_in(scope, "conv_out"), x, 3, channels);
}

static GraftTensor *
encode(GraftScope scope, GraftTensor *pixels)
{
  const GraftVae *vae = scope.network;
  GraftScope encoder = graft_in(scope, "encoder");
  GraftTensor *x = graft_conv(graft_in(encoder, "conv_in"), pixels, 3, vae->widths[0]);

  for (int level = 0; level < vae->levels; level++) {
    GraftScope down = graft_in(encoder, "down_blocks.%d", level);

    for (int i = 0; i < vae->blocks; i++)
      x = residual(vae, down, i, x, vae->widths[level]);
    if (level + 1 < vae->levels)
      x = graft_conv_halving(graft_in(down, "downsamplers.0.conv"), x, 0);
  }
  x = middle(vae, graft_in(encoder, "mid_block"), x);
  x = head(vae, encoder, x, 2 * vae->latents.channels);
  return vae->quant_conv ? graft_conv(graft_in(scope, "quant_conv"), x, 1, graft_channels(x)) : x;
}

static GraftTensor *
decode(GraftScope scope, GraftTensor *latents)
{
  const GraftVae *vae = scope.network;
  GraftScope decoder = graft_in(scope, "decoder");
  GraftTensor *x = latents;

  if (vae->post_quant_conv)
    x = graft_conv(graft_in(scope, "post_quant_conv"), x, 1, graft_channels(x));
  x = graft_conv(graft_in(decoder, "conv_in"), x, 3, vae->decoder_widths[vae->levels - 1]);
  x = middle(vae, graft_in(decoder, "mid_block"), x);

  for (int level = vae->levels - 1; level >= 0; level--) {
    GraftScope up = graft_in(decoder, "up_blocks.%d", vae->levels - 1 - level);

    for (int i = 0; i <= vae->blocks; i++)
      x = residual(vae, up, i, x, vae->decoder_widths[level]);
    if (level > 0) {
      x = graft_op_upsample(x, 2 * x->shape.dims[1], 2 * x->shape.dims[2]);
      x = graft_conv(graft_in(up, "upsamplers.0.conv"), x, 3, graft_channels(x));
    }
  }
  return head(vae, decoder, x, 3);
}

/* Most single files have LDM's keys, which number the decoder's levels from the largest. */
static void
renumber(const json_t *config, GString *name)
{
  int levels = (int) json_array_size(json_object_get(config, "block_out_channels")), rise;

  if (graft_name_take(name, "decoder.up_blocks.#.", &rise))
    graft_name_prepend(name, "decoder.up.%d.", levels - 1 - rise);
}

static const GraftKeyRule rules[] = {
  {".down_blocks.", .to = ".down."},
  {".mid_block.resnets.0.", .to = ".mid.block_1."},
  {".mid_block.attentions.0.", .to = ".mid.attn_1."},
  {".mid_block.resnets.1.", .to = ".mid.block_2."},
  {".resnets.", .to = ".block."},
  {".downsamplers.0.", .to = ".downsample."},
  {".upsamplers.0.", .to = ".upsample."},
  {".conv_shortcut.", .to = ".nin_shortcut."},
  {".group_norm.", .to = ".norm."},
  {".to_q.", .to = ".q."},
  {".to_k.", .to = ".k."},
  {".to_v.", .to = ".v."},
  {".to_out.0.", .to = ".proj_out."},
  {".conv_norm_out.", .to = ".norm_out."},
  {0},
};

static const GraftKeyMap native = {rules, renumber};

/* Published files have the attention's older names. */
static void
rename_attention_keys(GraftWeights *weights)
{
  graft_weights_rename(weights, ".query.", ".to_q.");
  graft_weights_rename(weights, ".key.", ".to_k.");
  graft_weights_rename(weights, ".value.", ".to_v.");
  graft_weights_rename(weights, ".proj_attn.", ".to_out.0.");
}

static void
rename_keys(GraftWeights *weights)
{
  rename_attention_keys(weights);
  /* Scripts that convert from diffusers have left these half renamed. */
  graft_weights_rename(weights, ".attn_1.to_out.0.", ".attn_1.proj_out.");
  graft_weights_rename(weights, ".attn_1.to_", ".attn_1.");
  graft_weights_rename(weights, "encoder.quant_conv.", "quant_conv.");
  graft_weights_rename(weights, "decoder.post_quant_conv.", "post_quant_conv.");
}

static void
infer_config(GraftConfigInference m)
{
  int levels = MAX(graft_infer_count(m, "encoder.down_blocks.", "."), 1);
  json_t *widths = json_array(), *decoder_widths = json_array();

  for (int level = 0; level < levels; level++)
    json_array_append_new(widths, json_integer(graft_infer_dim(
                                    m, 0, "encoder.down_blocks.%d.resnets.0.conv1.weight", level)));
  graft_infer_set(m, "block_out_channels", widths);
  for (int rise = levels - 1; rise >= 0; rise--)
    json_array_append_new(
      decoder_widths,
      json_integer(graft_infer_dim(m, 0, "decoder.up_blocks.%d.resnets.0.conv1.weight", rise)));
  graft_infer_set(m, "decoder_block_out_channels", decoder_widths);

  graft_infer_set(m, "down_block_types", json_string("DownEncoderBlock2D"));
  graft_infer_set(m, "up_block_types", json_string("UpDecoderBlock2D"));
  graft_infer_set_int(m, "layers_per_block",
                      graft_infer_count(m, "encoder.down_blocks.0.resnets.", "."));
  graft_infer_set_dim(m, "latent_channels", 1, "decoder.conv_in.weight");
}

static const GraftNetworkFile single_file = {
  "decoder.conv_norm_out.weight", {&native}, infer_config, rename_keys};

const GraftNetworkClass graft_vae_class = {
  sizeof(GraftVae),       "diffusion_pytorch_model", rename_attention_keys, &single_file,
  .configure = configure, .encode = encode,          .decode = decode};
