#include "models/flux1/transformer.h"

#include "networks/bfl-keys.h"

#define AXES 3
#define EPSILON 1e-6F

void
graft_flux1_configure_blocks(GraftFlux1Transformer *self, GraftConfig *config)
{
  int in_channels = graft_config_int(config, "in_channels", 64, 4, 4 * GRAFT_MAX_LATENT_CHANNELS);

  graft_config_expect(config, "{\"patch_size\": 1}");
  if (graft_config_int(config, "out_channels", in_channels, 1, 1024) != in_channels &&
      config->error == NULL)
    (void) graft_refuse(&config->error,
                        _("“%s” is of FLUX.1 Fill, Canny or Depth, which Graft cannot train. "
                          "Choose FLUX.1 dev."),
                        config->path);
  self->parent.channels = in_channels / 4;
  self->parent.text_width = graft_config_int(config, "joint_attention_dim", 4096, 1, 1 << 17);
  self->heads = graft_config_int(config, "num_attention_heads", 24, 1, 256);
  self->head_size = graft_config_int(config, "attention_head_dim", 128, 2, 1024);
  self->width = self->heads * self->head_size;
  self->double_blocks = graft_config_int(config, "num_layers", 19, 0, 256);
  self->single_blocks = graft_config_int(config, "num_single_layers", 38, 0, 256);
  self->rotary = (GraftRotary){{16, 56, 56}, 10000}; /* which the first configs do not state */
  if (self->head_size != 128 || json_object_get(config->root, "axes_dims_rope") != NULL)
    graft_rotary_configure(&self->rotary, config, "axes_dims_rope", AXES, self->head_size);
}

static void
configure(gpointer network, GraftConfig *config)
{
  GraftFlux1Transformer *self = network;

  graft_config_expect(config, "{\"_class_name\": \"FluxTransformer2DModel\"}");
  graft_flux1_configure_blocks(self, config);
  self->pooled_width = graft_config_int(config, "pooled_projection_dim", 768, 1, 16384);
  self->embeds_guidance = graft_config_flag(config, "guidance_embeds", FALSE);
}

/* Reference n, from 1, is at (n, row, column). The image comes last, with n = 0. */
static void
fill_image_positions(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  const GraftBatchShape *shape = &conditions->shape;

  for (int i = 0; i < shape->n_references; i++)
    values = graft_put_image_positions(values, conditions, shape->references[i],
                                       (GraftImagePositions){AXES, 1, .origin = {i + 1}});
  graft_put_image_positions(values, conditions, shape->size,
                            (GraftImagePositions){AXES, 1, .origin = {0}});
}

/* Attention and the MLP side by side, with one projection after both. */
static GraftTensor *
single_block(const GraftMmditSpec *spec, GraftScope scope, GraftTensor *x, GraftTensor *angles,
             GraftAdaLn adaln)
{
  gint64 width = graft_channels(x);
  GraftTensor *h = graft_adaln(x, adaln, EPSILON);
  GraftTensor *attended = graft_mmdit_self_attention(spec, graft_in(scope, "attn"), h, angles);

  h = graft_op_activate(graft_linear(graft_in(scope, "proj_mlp"), h, 4 * width), GRAFT_TANH_GELU);
  h = graft_linear(graft_in(scope, "proj_out"), graft_op_concat(attended, h), width);
  return graft_adaln_gate(x, h, adaln);
}

static void
modulate_stream(GraftMmditStream *stream, GraftTensor *vectors)
{
  stream->attention = graft_adaln_chunk(vectors, graft_channels(stream->x), 0);
  stream->mlp = graft_adaln_chunk(vectors, graft_channels(stream->x), 1);
}

GraftTensor *
graft_flux1_forward(GraftScope scope, const GraftDenoiserInputs *in, GraftFlux1Vectors *vectors,
                    GraftTensor *source, GraftTensor *mask)
{
  const GraftFlux1Transformer *self = scope.network;
  GraftMmditSpec spec = {self->heads, self->head_size, EPSILON, TRUE, .attention_mask.mask = mask};
  const gint64 *dims = in->latents->shape.dims;
  gint64 batch = dims[0], predicted = dims[1] * dims[2] / 4;
  int of_image = 3 * self->single_blocks, of_text = of_image + 6 * self->double_blocks;
  GraftMmditStream image = {
    graft_linear(graft_in(scope, "x_embedder"), graft_mmdit_patches(in), self->width),
    .mlp_name = "ff"};
  GraftMmditStream text = {
    graft_linear(graft_in(scope, "context_embedder"), in->text.rows, self->width),
    .mlp_name = "ff_context"};

  image.angles = graft_derived_angles(scope, "image_positions", batch, graft_tokens(image.x),
                                      self->rotary, fill_image_positions);
  text.angles = graft_derived_angles(scope, "text_positions", batch, graft_tokens(text.x),
                                     self->rotary, graft_fill_zeros);
  for (int i = 0; i < self->double_blocks; i++) {
    GraftScope block = graft_in(scope, "transformer_blocks.%d", i);

    graft_graph_begin_block(scope.graph);
    modulate_stream(&image, vectors(graft_in(block, "norm1.linear"), source, of_image + 6 * i, 6));
    modulate_stream(&text,
                    vectors(graft_in(block, "norm1_context.linear"), source, of_text + 6 * i, 6));
    graft_mmdit_block(&spec, block, &text, &image, graft_mmdit_gelu_mlp);
    graft_graph_end_block(scope.graph);
  }

  GraftTensor *angles = graft_mmdit_merge(text.angles, image.angles, predicted);
  GraftTensor *x = graft_mmdit_merge(text.x, image.x, predicted);

  for (int i = 0; i < self->single_blocks; i++) {
    GraftScope block = graft_in(scope, "single_transformer_blocks.%d", i);

    graft_graph_begin_block(scope.graph);

    GraftTensor *own = vectors(graft_in(block, "norm.linear"), source, 3 * i, 3);
    x = single_block(&spec, block, x, angles, graft_adaln_chunk(own, self->width, 0));
    graft_graph_end_block(scope.graph);
  }

  GraftTensor *last =
    vectors(graft_in(scope, "norm_out.linear"), source, of_text + 6 * self->double_blocks, 2);

  x = graft_op_tokens(x, graft_tokens(x) - predicted,
                      GRAFT_SHAPE(batch, dims[1] / 2, dims[2] / 2, self->width));
  return graft_op_unpatch(graft_mmdit_head(&spec, scope, x, last, 4L * self->parent.channels),
                          FALSE);
}

static GraftTensor *
project_time(GraftScope scope, GraftTensor *time, int first, int count)
{
  return graft_linear(scope, time, count * graft_channels(time));
}

/* The modulation depends on the pooled text too, so it cannot be cached by the timestep. */
static GraftTensor *
predict(GraftScope scope, const GraftDenoiserInputs *in)
{
  const GraftFlux1Transformer *self = scope.network;
  GraftScope embed = graft_in(scope, "time_text_embed");
  GraftTensor *time =
    graft_mmdit_embed_time(embed, in->shape, 256, self->width, TRUE, self->embeds_guidance);

  time = graft_op_add(
    time, graft_time_mlp(graft_in(embed, "text_embedder"), in->text.pooled, self->width, TRUE));
  return graft_flux1_forward(scope, in, project_time, graft_op_activate(time, GRAFT_SILU), NULL);
}

/* One layer makes a single-stream block's q, k and v and its MLP's input, which is four times as
 * wide. */
static const GraftKeyRule rules[] = {
  {"^time_text_embed.timestep_embedder.", .to = "^time_in."},
  {"^time_text_embed.guidance_embedder.", .to = "^guidance_in."},
  {"^time_text_embed.text_embedder.", .to = "^vector_in."},
  {".norm1.linear.", .to = ".img_mod.lin."},
  {".norm1_context.linear.", .to = ".txt_mod.lin."},
  {".norm.linear.", .to = ".modulation.lin."},
  {".attn.to_q.", ".linear1.", 0, 7, .within = "^single_"},
  {".attn.to_k.", ".linear1.", 1, 7, .within = "^single_"},
  {".attn.to_v.", ".linear1.", 2, 7, .within = "^single_"},
  {".proj_mlp.", ".linear1.", 3, 7, .span = 4},
  {".proj_out.", .to = ".linear2."},
  GRAFT_BFL_KEY_RULES,
  {"_mlp.net.0.proj.", .to = "_mlp.0."},
  {"_mlp.net.2.", .to = "_mlp.2."},

  /* Chroma's approximator */
  {".linear_1.", .to = ".in_layer."},
  {".linear_2.", .to = ".out_layer."},
  {".weight", ".scale", .within = ".norms."},
  {0},
};

const GraftKeyMap graft_flux1_key_map = {.rules = rules};

void
graft_flux1_infer_blocks(GraftConfigInference m)
{
  int width = graft_infer_dim(m, 0, "x_embedder.weight");

  graft_infer_set_dim(m, "in_channels", 1, "x_embedder.weight");
  graft_infer_set_dim(m, "out_channels", 0, "proj_out.weight");
  graft_infer_set_dim(m, "joint_attention_dim", 1, "context_embedder.weight");
  graft_mmdit_infer_heads(m, "transformer_blocks.0.attn", width);
  graft_infer_depth(m, "num_layers", "transformer_blocks.", width, GRAFT_DEPTHS({3072, 19}));
  graft_infer_depth(m, "num_single_layers", "single_transformer_blocks.", width,
                    GRAFT_DEPTHS({3072, 38}));
}

#define POOLED "time_text_embed.text_embedder.linear_1.weight"

static void
infer_config(GraftConfigInference m)
{
  graft_flux1_infer_blocks(m);
  graft_infer_set_dim(m, "pooled_projection_dim", 1, POOLED);
  graft_infer_set(m, "guidance_embeds",
                  json_boolean(graft_infer_has(m, "time_text_embed.guidance_embedder.")));
}

static const GraftNetworkFile single_file = {
  POOLED, {&graft_flux1_key_map}, infer_config, graft_bfl_rename_keys};

const GraftNetworkClass graft_flux1_transformer_class = {
  sizeof(GraftFlux1Transformer),     "diffusion_pytorch_model", .file = &single_file,
  .lora_keys = &graft_flux1_key_map, .configure = configure,    .predict = predict};
