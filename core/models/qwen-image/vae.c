#include "models/qwen-image/vae.h"

gboolean
graft_causal_vae_configure(GraftCausalVae *vae, GraftConfig *config, GraftLatentForm *latents,
                           GError **error)
{
  graft_config_expect(
    config,
    "{\"_class_name\": \"AutoencoderKLQwenImage\", \"attn_scales\": [], \"input_channels\": 3}");
  vae->base_width = graft_config_int(config, "base_dim", 96, 1, 1024);
  vae->levels = graft_config_length(config, "dim_mult", 4);
  for (int level = 0; level < vae->levels; level++)
    vae->widths[level] = vae->base_width * graft_config_int_at(config, "dim_mult", level, 1, 16);
  vae->blocks = graft_config_int(config, "num_res_blocks", 2, 1, 8);
  vae->latent_channels = graft_config_int(config, "z_dim", 16, 1, GRAFT_MAX_LATENT_CHANNELS);

  latents->channels = vae->latent_channels;
  latents->multiple = latents->stride = 1 << (vae->levels - 1);
  graft_config_numbers(config, "latents_mean", latents->mean, latents->channels);
  graft_config_numbers(config, "latents_std", latents->scale, latents->channels);
  for (int c = 0; c < latents->channels; c++) {
    graft_config_require(config, "latents_std", latents->scale[c] > 0);
    latents->scale[c] = 1 / latents->scale[c];
  }
  return graft_config_check(config, error);
}

/* The reference has no epsilon, and only keeps the length from being 0. */
static GraftTensor *
norm(GraftScope scope, const char *name, GraftTensor *x)
{
  return graft_op_rms_norm(
    x, graft_weight(graft_in(scope, "%s.gamma", name), GRAFT_SHAPE(graft_channels(x))), 1e-26F);
}

static GraftTensor *
residual(GraftScope scope, GraftTensor *x, int width)
{
  GraftTensor *h;

  graft_graph_begin_block(scope.graph);
  h = graft_conv(graft_in(scope, "conv1"), graft_op_activate(norm(scope, "norm1", x), GRAFT_SILU),
                 3, width);
  h = graft_op_activate(norm(scope, "norm2", h), GRAFT_SILU);
  if (graft_channels(x) != width)
    x = graft_conv(graft_in(scope, "conv_shortcut"), x, 1, width);
  x = graft_conv_onto(graft_in(scope, "conv2"), h, 3, x);
  graft_graph_end_block(scope.graph);
  return x;
}

static GraftTensor *
middle(GraftScope scope, GraftTensor *x)
{
  GraftScope attention = graft_in(scope, "attentions.0");
  int width = (int) graft_channels(x);
  GraftTensor *qkv[3], *h;

  x = residual(graft_in(scope, "resnets.0"), x, width);
  h = graft_conv(graft_in(attention, "to_qkv"), norm(attention, "norm", x), 1, 3L * width);
  for (gint64 i = 0; i < 3; i++)
    qkv[i] = graft_op_channels(h, i * width, width);
  h = graft_op_attention(qkv[0], qkv[1], qkv[2], 1, (GraftSight){0});
  x = graft_conv_onto(graft_in(attention, "proj"), h, 1, x);
  return residual(graft_in(scope, "resnets.1"), x, width);
}

static GraftTensor *
head(GraftScope scope, GraftTensor *x, int channels)
{
  return graft_conv(graft_in(scope, "conv_out"),
                    graft_op_activate(norm(scope, "norm_out", x), GRAFT_SILU), 3, channels);
}

GraftTensor *
graft_causal_vae_encode(const GraftCausalVae *vae, GraftScope scope, GraftTensor *pixels)
{
  GraftScope encoder = graft_in(scope, "encoder");
  GraftTensor *x = graft_conv(graft_in(encoder, "conv_in"), pixels, 3, vae->base_width);

  for (int level = 0, index = 0; level < vae->levels; level++) {
    for (int i = 0; i < vae->blocks; i++)
      x = residual(graft_in(encoder, "down_blocks.%d", index++), x, vae->widths[level]);
    if (level + 1 < vae->levels)
      x = graft_conv_halving(graft_in(encoder, "down_blocks.%d.resample.1", index++), x, 0);
  }
  x = head(encoder, middle(graft_in(encoder, "mid_block"), x), 2 * vae->latent_channels);
  return graft_conv(graft_in(scope, "quant_conv"), x, 1, graft_channels(x));
}

GraftTensor *
graft_causal_vae_decode(const GraftCausalVae *vae, GraftScope scope, GraftTensor *latents)
{
  GraftScope decoder = graft_in(scope, "decoder");
  GraftTensor *x = graft_conv(graft_in(scope, "post_quant_conv"), latents, 1, vae->latent_channels);

  x = graft_conv(graft_in(decoder, "conv_in"), x, 3, vae->widths[vae->levels - 1]);
  x = middle(graft_in(decoder, "mid_block"), x);
  for (int level = vae->levels - 1; level >= 0; level--) {
    GraftScope up = graft_in(decoder, "up_blocks.%d", vae->levels - 1 - level);

    for (int i = 0; i <= vae->blocks; i++)
      x = residual(graft_in(up, "resnets.%d", i), x, vae->widths[level]);
    if (level > 0) {
      x = graft_op_upsample(x, 2 * x->shape.dims[1], 2 * x->shape.dims[2]);
      x = graft_conv(graft_in(up, "upsamplers.0.resample.1"), x, 3, graft_channels(x) / 2);
    }
  }
  return head(decoder, x, 3);
}
