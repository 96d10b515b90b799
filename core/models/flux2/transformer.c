#include "models/flux2/transformer.h"

#include "networks/bfl-keys.h"

#define AXES 4

static void
configure(gpointer network, GraftConfig *config)
{
  GraftFlux2Transformer *self = network;

  graft_config_expect(config, "{\"_class_name\": \"Flux2Transformer2DModel\", \"patch_size\": 1}");
  self->parent.channels = graft_mmdit_channels(config, "out_channels", 128);
  self->parent.text_width = graft_config_int(config, "joint_attention_dim", 15360, 1, 1 << 17);
  self->time_channels = graft_config_int(config, "timestep_guidance_channels", 256, 2, 4096);
  self->heads = graft_config_int(config, "num_attention_heads", 48, 1, 256);
  self->head_size = graft_config_int(config, "attention_head_dim", 128, 2, 1024);
  self->hidden_width = graft_mmdit_mlp_width(config, self->heads * self->head_size, 3);
  self->double_blocks = graft_config_int(config, "num_layers", 8, 0, 256);
  self->single_blocks = graft_config_int(config, "num_single_layers", 48, 0, 256);
  self->embeds_guidance = graft_config_flag(config, "guidance_embeds", TRUE);
  self->epsilon = (float) graft_config_positive(config, "eps", 1e-6);
  self->rotary.base = graft_config_positive(config, "rope_theta", 2000);
  graft_rotary_configure(&self->rotary, config, "axes_dims_rope", AXES, self->head_size);
}

/* Reference n, from 1, is at (10n, row, column, 0). The image comes last, with n = 0. */
static void
fill_image_positions(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  const GraftBatchShape *shape = &conditions->shape;

  for (int i = 0; i < shape->n_references; i++)
    values = graft_put_image_positions(values, conditions, shape->references[i],
                                       (GraftImagePositions){AXES, 1, .origin = {10 * (i + 1)}});
  graft_put_image_positions(values, conditions, shape->size,
                            (GraftImagePositions){AXES, 1, .origin = {0}});
}

static GraftTensor *
mlp(GraftScope scope, GraftTensor *x)
{
  const GraftFlux2Transformer *self = scope.network;
  return graft_fused_swiglu(scope, x, self->hidden_width, NULL);
}

/* Attention and the MLP side by side, with one matmul before them and one after. */
static GraftTensor *
single_block(const GraftFlux2Transformer *self, const GraftMmditSpec *spec, GraftScope scope,
             GraftTensor *x, GraftTensor *angles, GraftAdaLn modulation)
{
  gint64 width = graft_channels(x), both = 2L * self->hidden_width;
  GraftTensor *all =
    graft_linear_unbiased(graft_in(scope, "to_qkv_mlp_proj"),
                          graft_adaln(x, modulation, self->epsilon), 3 * width + both);
  GraftTensor *qkv[3];

  for (int i = 0; i < 3; i++)
    qkv[i] = graft_op_channels(all, i * width, width);

  GraftTensor *h = graft_mmdit_attend(spec, scope, qkv, angles);
  h = graft_op_concat(h, graft_op_gate(graft_op_channels(all, 3 * width, both), GRAFT_SILU, 0));
  return graft_adaln_gate(x, graft_linear_unbiased(graft_in(scope, "to_out"), h, width),
                          modulation);
}

static GraftMmditStream
start_stream(const GraftFlux2Transformer *self, GraftScope scope, const char *kind, GraftTensor *x,
             GraftTensor *time, GraftFill *fill_positions, const char *mlp_name)
{
  gint64 width = graft_channels(x);
  GraftTensor *angles =
    graft_derived_angles(scope, graft_in(scope, "%s_positions", kind).path, graft_batch(x),
                         graft_tokens(x), self->rotary, fill_positions);
  GraftTensor *vectors = graft_linear_unbiased(
    graft_in(scope, "double_stream_modulation_%s.linear", kind), time, 6 * width);
  GraftAdaLn attention = graft_adaln_chunk(vectors, width, 0);

  return (GraftMmditStream){x, angles, attention, graft_adaln_chunk(vectors, width, 1), mlp_name};
}

static GraftTensor *
predict(GraftScope scope, const GraftDenoiserInputs *in)
{
  const GraftFlux2Transformer *self = scope.network;
  GraftGraph *graph = scope.graph;
  gint64 width = (gint64) self->heads * self->head_size, predicted = graft_tokens(in->latents);
  GraftTensor *references = graft_denoiser_input(in, "references");
  GraftTensor *x = references != NULL ? graft_op_join(references, in->latents) : in->latents;
  GraftMmditSpec spec = {self->heads, self->head_size, .epsilon = self->epsilon};
  GraftTensor *time =
    graft_mmdit_embed_time(graft_in(scope, "time_guidance_embed"), in->shape, self->time_channels,
                           width, FALSE, self->embeds_guidance);

  time = graft_op_activate(time, GRAFT_SILU);
  x = graft_linear_unbiased(graft_in(scope, "x_embedder"), x, width);
  GraftMmditStream image = start_stream(self, scope, "img", x, time, fill_image_positions, "ff");
  x = graft_linear_unbiased(graft_in(scope, "context_embedder"), in->text.rows, width);
  GraftMmditStream text =
    start_stream(self, scope, "txt", x, time, graft_fill_last_axis, "ff_context");

  for (int i = 0; i < self->double_blocks; i++) {
    graft_graph_begin_block(graph);
    graft_mmdit_block(&spec, graft_in(scope, "transformer_blocks.%d", i), &text, &image, mlp);
    graft_graph_end_block(graph);
  }

  GraftAdaLn modulation = graft_adaln_chunk(
    graft_linear_unbiased(graft_in(scope, "single_stream_modulation.linear"), time, 3 * width),
    width, 0);
  GraftTensor *angles = graft_mmdit_merge(text.angles, image.angles, predicted);

  x = graft_mmdit_merge(text.x, image.x, predicted);
  for (int i = 0; i < self->single_blocks; i++) {
    graft_graph_begin_block(graph);
    x = single_block(self, &spec, graft_in(scope, "single_transformer_blocks.%d.attn", i), x,
                     angles, modulation);
    graft_graph_end_block(graph);
  }

  x = graft_op_tokens(x, graft_tokens(x) - predicted,
                      graft_shape_with_channels(in->latents->shape, width));
  time = graft_linear_unbiased(graft_in(scope, "norm_out.linear"), time, 2 * width);
  return graft_mmdit_head(&spec, scope, x, time, self->parent.channels);
}

static const GraftKeyRule rules[] = {
  {"^time_guidance_embed.timestep_embedder.", .to = "^time_in."},
  {"^time_guidance_embed.guidance_embedder.", .to = "^guidance_in."},
  {".linear.", ".lin.", .within = "_stream_modulation"},
  {".attn.to_qkv_mlp_proj.", .to = ".linear1."},
  {".attn.to_out.", ".linear2.", .within = "^single_"},
  GRAFT_BFL_KEY_RULES,
  {"_mlp.linear_in.", .to = "_mlp.0."},
  {"_mlp.linear_out.", .to = "_mlp.2."},
  {0},
};

static const GraftKeyMap native = {.rules = rules};

static void
infer_config(GraftConfigInference m)
{
  int width = graft_infer_dim(m, 0, "x_embedder.weight");

  graft_infer_set_dim(m, "in_channels", 1, "x_embedder.weight");
  graft_infer_set_dim(m, "joint_attention_dim", 1, "context_embedder.weight");
  graft_mmdit_infer_heads(m, "transformer_blocks.0.attn", width);
  graft_infer_depth(m, "num_layers", "transformer_blocks.", width,
                    GRAFT_DEPTHS({3072, 5}, {4096, 8}, {6144, 8}));
  graft_infer_depth(m, "num_single_layers", "single_transformer_blocks.", width,
                    GRAFT_DEPTHS({3072, 20}, {4096, 24}, {6144, 48}));
  graft_infer_set(m, "guidance_embeds",
                  json_boolean(graft_infer_has(m, "time_guidance_embed.guidance_embedder.")));
}

static const GraftNetworkFile single_file = {
  "double_stream_modulation_img.linear.weight", {&native}, infer_config, graft_bfl_rename_keys};

const GraftNetworkClass graft_flux2_transformer_class = {
  sizeof(GraftFlux2Transformer), "diffusion_pytorch_model", .file = &single_file,
  .lora_keys = &native,          .configure = configure,    .predict = predict};
