/* The causal VAE in a single file. */
#include "networks/causal-vae.h"

/* Single files have Wan's keys, which number blocks and resamplers in one list: for each level if
 * it has a shortcut, or else for the whole decoder. */
static void
renumber(const json_t *config, GString *name)
{
  int each = (int) json_integer_value(json_object_get(config, "num_res_blocks")) + 2, n[2];

  if (graft_name_take(name, "encoder.down_blocks.#.resnets.#.", n))
    graft_name_prepend(name, "encoder.downsamples.%d.downsamples.%d.", n[0], n[1]);
  else if (graft_name_take(name, "encoder.down_blocks.#.downsampler.", n))
    graft_name_prepend(name, "encoder.downsamples.%d.downsamples.%d.", n[0], each - 2);
  else if (graft_name_take(name, "decoder.up_blocks.#.upsampler.", n))
    graft_name_prepend(name, "decoder.upsamples.%d.upsamples.%d.", n[0], each - 1);
  else if (json_is_true(json_object_get(config, "is_residual")) &&
           graft_name_take(name, "decoder.up_blocks.#.resnets.#.", n))
    graft_name_prepend(name, "decoder.upsamples.%d.upsamples.%d.", n[0], n[1]);
  else if (graft_name_take(name, "decoder.up_blocks.#.resnets.#.", n))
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
infer_shortcuts(GraftConfigInference m, int base, int blocks, json_t *multiples, json_t *halvings)
{
  int levels = graft_infer_count(m, "encoder.down_blocks.", ".");
  int channels = graft_infer_dim(m, 1, "encoder.conv_in.weight"), widest = 1;

  graft_infer_set_int(m, "num_res_blocks", blocks); /* which the names below depend on */
  for (int i = 0; i < levels; i++) {
    widest =
      MAX(graft_infer_dim(m, 0, "encoder.down_blocks.%d.resnets.0.conv1.weight", i) / base, 1);
    json_array_append_new(multiples, json_integer(widest));
    if (i + 1 < levels)
      json_array_append_new(halvings, json_boolean(graft_infer_has(
                                        m, "encoder.down_blocks.%d.downsampler.time_conv.", i)));
  }
  graft_infer_set(m, "is_residual", json_true());
  graft_infer_set_int(m, "in_channels", channels);
  graft_infer_set_int(m, "patch_size", channels == 12 ? 2 : 1);
  graft_infer_set_int(m, "decoder_base_dim",
                      graft_infer_dim(m, 0, "decoder.conv_in.weight") / widest);
}

static void
infer_config(GraftConfigInference m)
{
  int base = graft_infer_dim(m, 0, "encoder.conv_in.weight");
  int blocks = graft_infer_count(m, "encoder.down_blocks.0.resnets.", ".conv1."), stages = 0;
  json_t *multiples = json_array(), *halvings = json_array();

  if (blocks > 0) {
    infer_shortcuts(m, base, blocks, multiples, halvings);
  } else {
    blocks = graft_infer_count(m, "encoder.down_blocks.", ".conv1.");
    stages = graft_infer_count(m, "encoder.down_blocks.", ".");
  }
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

const GraftNetworkFile graft_causal_vae_file = {
  "decoder.norm_out.gamma", {&native}, .infer_config = infer_config};

const char graft_causal_vae_constants[] =
  "{'latents_mean': [-0.7571, -0.7089, -0.9113, 0.1075, -0.1745, 0.9653, -0.1517, 1.5508,"
  " 0.4134, -0.0715, 0.5517, -0.3632, -0.1922, -0.9497, 0.2503, -0.2921],"
  " 'latents_std': [2.8184, 1.4541, 2.3275, 2.6558, 1.2196, 1.7708, 2.6052, 2.0743,"
  " 3.2687, 2.1526, 2.8652, 1.5579, 1.6382, 1.1253, 2.8251, 1.916]}";
