#include "networks/unet.h"

/* Variants of the network that diffusers can describe and Stable Diffusion does not use. */
static const char plain_unet[] =
  "{\"_class_name\": \"UNet2DConditionModel\", \"act_fn\": \"silu\", \"center_input_sample\":"
  " false, \"flip_sin_to_cos\": true, \"freq_shift\": 0, \"downsample_padding\": 1,"
  " \"mid_block_type\": \"UNetMidBlock2DCrossAttn\", \"mid_block_scale_factor\": 1,"
  " \"only_cross_attention\": false, \"dual_cross_attention\": false, \"attention_type\":"
  " \"default\", \"resnet_time_scale_shift\": \"default\", \"resnet_out_scale_factor\": 1,"
  " \"time_embedding_type\": \"positional\", \"time_embedding_dim\": null,"
  " \"time_embedding_act_fn\": null, \"timestep_post_act\": null, \"time_cond_proj_dim\": null,"
  " \"class_embed_type\": null, \"num_class_embeds\": null,"
  " \"encoder_hid_dim\": null, \"reverse_transformer_layers_per_block\": null,"
  " \"conv_in_kernel\": 3, \"conv_out_kernel\": 3}";

static void
configure(gpointer network, GraftConfig *config)
{
  GraftUnet *unet = network;
  const char *addition = graft_json_get_string(config->root, "addition_embed_type");

  graft_config_expect(config, plain_unet);
  graft_config_require(config, "addition_embed_type",
                       addition == NULL || g_str_equal(addition, "text_time"));
  if (addition != NULL) {
    unet->added_width =
      graft_config_int(config, "projection_class_embeddings_input_dim", 1, 1, 65536);
    unet->size_channels = graft_config_int(config, "addition_time_embed_dim", 256, 2, 4096);
  }
  unet->levels = graft_config_length(config, "block_out_channels", GRAFT_MAX_LEVELS);
  for (int i = 0; i < unet->levels; i++) {
    GraftUnetLevel *level = &unet->level[i];

    level->width = graft_config_int_at(config, "block_out_channels", i, 1, 8192);
    level->blocks = graft_config_int_at(config, "layers_per_block", i, 2, 8);
    level->heads = graft_config_int_at(config, "attention_head_dim", i, 8, 256); /* misnamed */
    level->depth = graft_config_int_at(config, "transformer_layers_per_block", i, 1, 16);
    level->attends_down = graft_config_choice_at(
      config, "down_block_types", i, GRAFT_STRINGS("DownBlock2D", "CrossAttnDownBlock2D"));
    level->attends_up = graft_config_choice_at(config, "up_block_types", unet->levels - 1 - i,
                                               GRAFT_STRINGS("UpBlock2D", "CrossAttnUpBlock2D"));
  }
  unet->parent.channels = graft_config_int(config, "out_channels", 4, 1, 256);
  graft_config_require(config, "in_channels",
                       graft_config_int(config, "in_channels", 4, 1, 256) == unet->parent.channels);
  unet->parent.text_width = graft_config_int(config, "cross_attention_dim", 1280, 1, 16384);
  unet->sample_size = graft_config_int_at(config, "sample_size", 0, 64, 512);
  unet->norm.groups = graft_config_int(config, "norm_num_groups", 32, 1, 8192);
  unet->norm.epsilon = (float) graft_config_positive(config, "norm_eps", 1e-5);
  unet->linear_projections = graft_config_flag(config, "use_linear_projection", FALSE);
}

int
graft_unet_resolution(const GraftUnet *unet, const GraftLatentSpec *latents)
{
  return (int) graft_round_up(MAX(unet->sample_size * latents->stride, 16), 8);
}

/* What every block is conditioned on. */
typedef struct {
  const GraftUnet *unet;
  GraftTensor *time; /* [batch, 4 × the first width] */
  GraftTensor *text; /* [batch, tokens, text width] */
  GraftTensor *text_mask;
} Context;

static GraftTensor *
attend(GraftScope scope, GraftTensor *h, GraftTensor *source, GraftTensor *mask, int heads,
       GraftTensor *residual)
{
  gint64 width = graft_channels(h);
  GraftTensor *qkv[3];

  if (source == h) {
    graft_linears(scope, GRAFT_STRINGS("to_q", "to_k", "to_v"), h, width, FALSE, qkv);
  } else {
    qkv[0] = graft_linear_unbiased(graft_in(scope, "to_q"), h, width);
    graft_linears(scope, GRAFT_STRINGS("to_k", "to_v"), source, width, FALSE, qkv + 1);
  }
  h = graft_op_attention(qkv[0], qkv[1], qkv[2], heads, (GraftAttentionMask){.mask = mask});
  return graft_linear_onto(graft_in(scope, "to_out.0"), h, residual);
}

static GraftTensor *
transformer_block(const Context *context, GraftScope scope, GraftTensor *x, int heads)
{
  GraftTensor *h;

  graft_graph_begin_block(scope.graph);
  h = graft_layer_norm(graft_in(scope, "norm1"), x, 1e-5F);
  x = attend(graft_in(scope, "attn1"), h, h, NULL, heads, x);

  h = graft_layer_norm(graft_in(scope, "norm2"), x, 1e-5F);
  x = attend(graft_in(scope, "attn2"), h, context->text, context->text_mask, heads, x);

  h = graft_layer_norm(graft_in(scope, "norm3"), x, 1e-5F);
  h = graft_linear(graft_in(scope, "ff.net.0.proj"), h, 8 * graft_channels(x));
  h = graft_op_gate(h, GRAFT_GELU, 1);
  x = graft_linear_onto(graft_in(scope, "ff.net.2"), h, x);
  graft_graph_end_block(scope.graph);
  return x;
}

static GraftTensor *
transformer(const Context *context, GraftScope scope, GraftTensor *x, const GraftUnetLevel *level)
{
  GraftScope in = graft_in(scope, "proj_in"), out = graft_in(scope, "proj_out");
  gboolean linear = context->unet->linear_projections;
  GraftTensor *h =
    graft_group_norm(graft_in(scope, "norm"), x, context->unet->norm.groups, 1e-6F, GRAFT_IDENTITY);

  h = linear ? graft_linear(in, h, level->width) : graft_conv(in, h, 1, level->width);
  for (int i = 0; i < level->depth; i++)
    h = transformer_block(context, graft_in(scope, "transformer_blocks.%d", i), h, level->heads);
  return linear ? graft_linear_onto(out, h, x) : graft_conv_onto(out, h, 1, x);
}

/* Residual block @index of a level, and the transformer after it. */
static GraftTensor *
resnet_and_transformer(const Context *context, GraftScope scope, int index, GraftTensor *x,
                       const GraftUnetLevel *level, gboolean attends)
{
  x = graft_resnet_block(graft_in(scope, "resnets.%d", index), x, context->time, level->width,
                         context->unet->norm);
  return attends ? transformer(context, graft_in(scope, "attentions.%d", index), x, level) : x;
}

void
graft_fill_time_ids(const GraftConditions *conditions, int index, void *values, gint64 count)
{
  const GraftSampleInfo *info = &conditions->info[index / GRAFT_N_TIME_IDS];
  int ids[] = {info->original.height,         info->original.width,        info->top, info->left,
               conditions->shape.size.height, conditions->shape.size.width};

  *(float *) values = (float) ids[index % GRAFT_N_TIME_IDS];
}

static Context
condition(GraftScope scope, const GraftDenoiserInputs *in)
{
  const GraftUnet *unet = scope.network;
  const GraftBatchShape *shape = in->shape;
  GraftTensor *added = NULL, *mask = NULL;

  if (unet->added_width > 0) {
    GraftTensor *ids =
      graft_derived(scope, "time_ids", GRAFT_F32,
                    GRAFT_SHAPE((gint64) shape->batch * GRAFT_N_TIME_IDS), graft_fill_time_ids);
    added = graft_op_concat(in->text.pooled, graft_op_sinusoid(ids, unet->size_channels));
  }
  if (shape->batch > 1 && shape->text_capacity > unet->unmasked_rows)
    mask = graft_derived(scope, "text_mask", GRAFT_I32,
                         GRAFT_SHAPE(shape->batch, shape->text_capacity), graft_fill_text_mask);

  gint64 width = unet->level->width;
  GraftTensor *time = graft_op_sinusoid(graft_derived_timesteps(scope, shape), width);

  time = graft_time_mlp(graft_in(scope, "time_embedding"), time, 4 * width, TRUE);
  if (added != NULL)
    time =
      graft_op_add(time, graft_time_mlp(graft_in(scope, "add_embedding"), added, 4 * width, TRUE));
  return (Context){unet, graft_op_activate(time, GRAFT_SILU), in->text.rows, mask};
}

static GraftTensor *
predict(GraftScope scope, const GraftDenoiserInputs *in)
{
  const GraftUnet *unet = scope.network;
  const GraftUnetLevel *top = unet->level, *bottom = top + unet->levels - 1;
  Context context = condition(scope, in);
  g_auto(GQueue) skips = G_QUEUE_INIT;
  GraftTensor *x = graft_conv(graft_in(scope, "conv_in"), in->latents, 3, top->width);

  for (const GraftUnetLevel *level = top; level <= bottom; level++) {
    GraftScope down = graft_in(scope, "down_blocks.%td", level - top);

    g_queue_push_tail(&skips, x);
    for (int i = 0; i < level->blocks; i++) {
      x = resnet_and_transformer(&context, down, i, x, level, level->attends_down);
      g_queue_push_tail(&skips, x);
    }
    if (level != bottom)
      x = graft_conv_halving(graft_in(down, "downsamplers.0.conv"), x, 1);
  }

  x = resnet_and_transformer(&context, graft_in(scope, "mid_block"), 0, x, bottom, TRUE);
  x = resnet_and_transformer(&context, graft_in(scope, "mid_block"), 1, x, bottom, FALSE);

  for (int rise = 0; rise < unet->levels; rise++) {
    const GraftUnetLevel *level = bottom - rise;
    GraftScope up = graft_in(scope, "up_blocks.%d", rise);

    for (int i = 0; i <= level->blocks; i++)
      x = resnet_and_transformer(&context, up, i, graft_op_concat(x, g_queue_pop_tail(&skips)),
                                 level, level->attends_up);
    if (level != top) {
      const GraftTensor *next = g_queue_peek_tail(&skips);

      x = graft_op_upsample(x, next->shape.dims[1], next->shape.dims[2]);
      x = graft_conv(graft_in(up, "upsamplers.0.conv"), x, 3, level->width);
    }
  }

  x = graft_group_norm(graft_in(scope, "conv_norm_out"), x, unet->norm.groups, unet->norm.epsilon,
                       GRAFT_SILU);
  return graft_conv(graft_in(scope, "conv_out"), x, 3, unet->parent.channels);
}

const GraftNetworkClass graft_unet_class = {sizeof(GraftUnet), "diffusion_pytorch_model", NULL,
                                            &graft_unet_file,  &graft_unet_key_map,       configure,
                                            .predict = predict};
