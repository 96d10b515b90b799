/* The 2D VAE in a single file, where it mostly has the names of the latent diffusion code. */
#include "networks/vae.h"

/* That code numbers the decoder's levels as it does the encoder's, from the largest. */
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
void
graft_vae_rename_keys(GraftWeights *weights)
{
  graft_weights_rename(weights, ".query.", ".to_q.");
  graft_weights_rename(weights, ".key.", ".to_k.");
  graft_weights_rename(weights, ".value.", ".to_v.");
  graft_weights_rename(weights, ".proj_attn.", ".to_out.0.");
}

static void
rename_keys(GraftWeights *weights)
{
  graft_vae_rename_keys(weights);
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
    json_array_append_new(widths, json_integer(graft_infer_side(
                                    m, 0, "encoder.down_blocks.%d.resnets.0.conv1.weight", level)));
  graft_infer_set(m, "block_out_channels", widths);
  for (int rise = levels - 1; rise >= 0; rise--)
    json_array_append_new(
      decoder_widths,
      json_integer(graft_infer_side(m, 0, "decoder.up_blocks.%d.resnets.0.conv1.weight", rise)));
  graft_infer_set(m, "decoder_block_out_channels", decoder_widths);

  graft_infer_set(m, "down_block_types", json_string("DownEncoderBlock2D"));
  graft_infer_set(m, "up_block_types", json_string("UpDecoderBlock2D"));
  graft_infer_set_int(m, "layers_per_block",
                      graft_infer_count(m, "encoder.down_blocks.0.resnets.", "."));
  graft_infer_set_int(m, "latent_channels", graft_infer_side(m, 1, "decoder.conv_in.weight"));
}

const GraftNetworkFile graft_vae_file = {
  "decoder.conv_norm_out.weight", {&native}, infer_config, rename_keys};
