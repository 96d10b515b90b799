/* Qwen-Image in single files. The transformer has the names of diffusers, and the VAE Wan's. */
#include "models/llm.h"

/* Wan counts the decoder's residual blocks and changes of size in one row. */
static void
renumber_vae(const json_t *config, GString *name)
{
  int each = (int) json_integer_value(json_object_get(config, "num_res_blocks")) + 2, n[2];

  if (graft_name_take(name, "decoder.up_blocks.#.resnets.#.", n))
    graft_name_prepend(name, "decoder.upsamples.%d.", n[0] * each + n[1]);
  else if (graft_name_take(name, "decoder.up_blocks.#.upsamplers.0.", n))
    graft_name_prepend(name, "decoder.upsamples.%d.", (n[0] + 1) * each - 1);
}

static const GraftNameRule vae_rules[] = {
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

static const GraftSpelling wan = {vae_rules, renumber_vae};

static void
measure_vae(GraftMeasure m)
{
  int base = graft_measure_side(m, 0, "encoder.conv_in.weight");
  int blocks = graft_measure_count(m, "encoder.down_blocks.", ".conv1.");
  int stages = graft_measure_count(m, "encoder.down_blocks.", ".");
  json_t *multiples = json_array();

  for (int i = 0; i < stages; i += blocks + 1)
    json_array_append_new(
      multiples,
      json_integer(graft_measure_side(m, 0, "encoder.down_blocks.%d.conv1.weight", i) / base));
  graft_measure_set(m, "dim_mult", multiples);
  graft_measure_set_int(m, "base_dim", base);
  graft_measure_set_int(m, "num_res_blocks", blocks);
  graft_measure_set_int(m, "z_dim", graft_measure_side(m, 1, "decoder.conv_in.weight"));
}

static void
measure_transformer(GraftMeasure m)
{
  int head_size = graft_measure_side(m, 0, "transformer_blocks.0.attn.norm_q.weight");

  graft_measure_set_int(m, "attention_head_dim", head_size);
  graft_measure_set_int(m, "num_attention_heads",
                        graft_measure_side(m, 0, "img_in.weight") / head_size);
  graft_measure_set_int(m, "in_channels", graft_measure_side(m, 1, "img_in.weight"));
  graft_measure_set_int(m, "out_channels", graft_measure_side(m, 0, "proj_out.weight") / 4);
  graft_measure_set_int(m, "joint_attention_dim", graft_measure_side(m, 0, "txt_norm.weight"));
  graft_measure_set_int(m, "num_layers", graft_measure_count(m, "transformer_blocks.", "."));
}

static const GraftNetworkFile vae_file = {"decoder.norm_out.gamma", {&wan}, .measure = measure_vae};
static const GraftNetworkFile transformer_file = {"txt_norm.weight",
                                                  .measure = measure_transformer};

static const char latent_statistics[] =
  "{'latents_mean': [-0.7571, -0.7089, -0.9113, 0.1075, -0.1745, 0.9653, -0.1517, 1.5508,"
  " 0.4134, -0.0715, 0.5517, -0.3632, -0.1922, -0.9497, 0.2503, -0.2921],"
  " 'latents_std': [2.8184, 1.4541, 2.3275, 2.6558, 1.2196, 1.7708, 2.6052, 2.0743,"
  " 3.2687, 2.1526, 2.8652, 1.5579, 1.6382, 1.1253, 2.8251, 1.916]}";

static gboolean
recognise(GraftMeasure transformer, const GraftSafetensors *file, GraftVariant *variant)
{
  if (!graft_measure_has(transformer, "transformer_blocks.0.img_mod.1."))
    return FALSE;
  *variant = (GraftVariant){
    "Qwen/Qwen-Image",
    .index = json_object(),
    .scheduler = graft_constants("{'use_dynamic_shifting': true, 'max_shift': 0.9,"
                                 " 'max_image_seq_len': 8192, 'shift_terminal': 0.02}"),
    .constants =
      {
        [GRAFT_PART_VAE] = latent_statistics,
        [GRAFT_PART_DENOISER] = "{'axes_dims_rope': [16, 56, 56]}",
      },
  };
  return TRUE;
}

const GraftFamilyFiles graft_qwen_image_files = {
  {
    [GRAFT_PART_TEXT_ENCODER] = &graft_llm_file,
    [GRAFT_PART_VAE] = &vae_file,
    [GRAFT_PART_DENOISER] = &transformer_file,
  },
  recognise,
};
