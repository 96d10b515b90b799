/* The UNet in a single file, where it has the names of the latent diffusion code. */
#include "networks/unet.h"

/* The published UNet for text of this width has these depths. So a file of it that lacks blocks is
 * not taken for a shallower one. */
#define PUBLISHED_TEXT_WIDTH 2048
static const int published_depths[] = {1, 2, 10};

/* That code counts the stages of each way through, and a change of size as one on the way down. */
static int
stages_at(const json_t *config, int level)
{
  const json_t *blocks = json_object_get(config, "layers_per_block");

  if (json_is_array(blocks))
    blocks = json_array_get(blocks, level);
  return 1 + (json_is_integer(blocks) ? (int) json_integer_value(blocks) : 2);
}

static int
stages_before(const json_t *config, int block, gboolean rising)
{
  int levels = (int) json_array_size(json_object_get(config, "block_out_channels")), count = 0;

  for (int i = 0; i < block; i++)
    count += stages_at(config, rising ? levels - 1 - i : i);
  return count;
}

static void
renumber(const json_t *config, GString *name)
{
  int n[2];

  if (graft_name_take(name, "down_blocks.#.resnets.#.", n)) {
    graft_name_prepend(name, "input_blocks.%d.0.", stages_before(config, n[0], FALSE) + 1 + n[1]);
  } else if (graft_name_take(name, "down_blocks.#.attentions.#.", n)) {
    graft_name_prepend(name, "input_blocks.%d.1.", stages_before(config, n[0], FALSE) + 1 + n[1]);
  } else if (graft_name_take(name, "down_blocks.#.downsamplers.0.conv.", n)) {
    graft_name_prepend(name, "input_blocks.%d.0.op.", stages_before(config, n[0] + 1, FALSE));
  } else if (graft_name_take(name, "up_blocks.#.resnets.#.", n)) {
    graft_name_prepend(name, "output_blocks.%d.0.", stages_before(config, n[0], TRUE) + n[1]);
  } else if (graft_name_take(name, "up_blocks.#.attentions.#.", n)) {
    graft_name_prepend(name, "output_blocks.%d.1.", stages_before(config, n[0], TRUE) + n[1]);
  } else if (graft_name_take(name, "up_blocks.#.upsamplers.0.", n)) {
    const json_t *type = json_array_get(json_object_get(config, "up_block_types"), n[0]);

    graft_name_prepend(name, "output_blocks.%d.%d.", stages_before(config, n[0] + 1, TRUE) - 1,
                       g_strcmp0(json_string_value(type), "UpBlock2D") == 0 ? 1 : 2);
  }
}

static const GraftKeyRule rules[] = {
  {"^time_embedding.linear_1.", .to = "^time_embed.0."},
  {"^time_embedding.linear_2.", .to = "^time_embed.2."},
  {"^add_embedding.linear_1.", .to = "^label_emb.0.0."},
  {"^add_embedding.linear_2.", .to = "^label_emb.0.2."},
  {"^conv_in.", .to = "^input_blocks.0.0."},
  {"^mid_block.resnets.0.", .to = "^middle_block.0."},
  {"^mid_block.attentions.0.", .to = "^middle_block.1."},
  {"^mid_block.resnets.1.", .to = "^middle_block.2."},
  {"^conv_norm_out.", .to = "^out.0."},
  {"^conv_out.", .to = "^out.2."},
  {".norm1.", .to = ".in_layers.0."},
  {".conv1.", .to = ".in_layers.2."},
  {".time_emb_proj.", .to = ".emb_layers.1."},
  {".norm2.", .to = ".out_layers.0."},
  {".conv2.", .to = ".out_layers.3."},
  {".conv_shortcut.", .to = ".skip_connection."},
  /* The transformers' norms keep their names. */
  {".in_layers.0.", ".norm1.", .within = ".transformer_blocks."},
  {".out_layers.0.", ".norm2.", .within = ".transformer_blocks."},
  {0},
};

const GraftKeyMap graft_unet_key_map = {rules, renumber};

static void
infer_attention(GraftConfigInference m, int levels)
{
  json_t *down = json_array(), *up = json_array(), *depths = json_array();
  int text_width =
    graft_infer_dim(m, 1, "mid_block.attentions.0.transformer_blocks.0.attn2.to_k.weight");
  gboolean is_published =
    levels == G_N_ELEMENTS(published_depths) && text_width == PUBLISHED_TEXT_WIDTH;

  for (int i = 0; i < levels; i++) {
    g_autofree char *blocks =
      i + 1 < levels ? g_strdup_printf("down_blocks.%d.attentions.0.transformer_blocks.", i)
                     : g_strdup("mid_block.attentions.0.transformer_blocks.");
    int depth = graft_infer_count(m, blocks, ".");
    gboolean attends_down = graft_infer_has(m, "down_blocks.%d.attentions.0.", i),
             attends_up = graft_infer_has(m, "up_blocks.%d.attentions.0.", i);

    json_array_append_new(down, json_string(attends_down ? "CrossAttnDownBlock2D" : "DownBlock2D"));
    json_array_append_new(up, json_string(attends_up ? "CrossAttnUpBlock2D" : "UpBlock2D"));
    json_array_append_new(depths, json_integer(MAX(depth, is_published ? published_depths[i] : 1)));
  }
  graft_infer_set(m, "down_block_types", down);
  graft_infer_set(m, "up_block_types", up);
  graft_infer_assume(m, json_pack("{s:o}", "transformer_layers_per_block", depths));
  graft_infer_set_int(m, "cross_attention_dim", text_width);
}

/* In this order, since each step lets renumber() find more. */
static void
infer_config(GraftConfigInference m)
{
  graft_infer_set_int(m, "layers_per_block",
                      graft_infer_count(m, "down_blocks.0.resnets.", ".conv1."));

  int levels = graft_infer_count(m, "down_blocks.", ".resnets.0.conv1.");
  json_t *widths = json_array();

  for (int i = 0; i < levels; i++)
    json_array_append_new(
      widths, json_integer(graft_infer_dim(m, 0, "down_blocks.%d.resnets.0.conv1.weight", i)));
  graft_infer_set(m, "block_out_channels", widths);
  infer_attention(m, levels);
  graft_infer_set_dim(m, "in_channels", 1, "conv_in.weight");
  graft_infer_set_dim(m, "out_channels", 0, "conv_out.weight");
}

const GraftNetworkFile graft_unet_file = {
  "time_embedding.linear_1.weight", {&graft_unet_key_map}, .infer_config = infer_config};

void
graft_unet_assume_head_size(GraftConfigInference unet, int size)
{
  const json_t *widths = json_object_get(unet.config->root, "block_out_channels");
  json_t *heads = json_array();

  for (gsize i = 0; i < json_array_size(widths); i++)
    json_array_append_new(
      heads, json_integer(MAX(json_integer_value(json_array_get(widths, i)) / size, 1)));
  graft_infer_assume(unet, json_pack("{s:o}", "attention_head_dim", heads));
}

gboolean
graft_unet_file_predicts_velocity(const GraftSafetensors *file, gboolean otherwise)
{
  const char *stated = graft_safetensors_metadata(file, "modelspec.prediction_type");

  return graft_safetensors_find(file, "v_pred") != NULL ||
         (stated != NULL ? stated[0] == 'v' : otherwise);
}

const char *
graft_unet_file_scheduler(const GraftSafetensors *file, gboolean velocity)
{
  g_autofree char *constants =
    g_strdup_printf("{'beta_start': 0.00085, 'beta_end': 0.012, 'beta_schedule': 'scaled_linear',"
                    " 'prediction_type': '%s', 'rescale_betas_zero_snr': %s}",
                    velocity ? "v_prediction" : "epsilon",
                    graft_safetensors_find(file, "ztsnr") != NULL ? "true" : "false");
  return g_intern_string(constants);
}
