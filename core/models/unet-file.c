/* The UNet in a single file, where it has the names of the latent diffusion code. */
#include "models/native.h"
#include "models/unet.h"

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

static const GraftNameRule rules[] = {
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

const GraftSpelling graft_unet_native = {rules, renumber};
