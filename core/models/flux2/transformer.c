#include "models/flux2/transformer.h"

#define AXES 4

static void
configure(gpointer network, GraftConfig *config)
{
  GraftFlux2Transformer *self = network;

  graft_config_expect(config, "{\"_class_name\": \"Flux2Transformer2DModel\", \"patch_size\": 1}");
  self->parent.channels =
    graft_config_int(config, "in_channels", 128, 1, GRAFT_MAX_LATENT_CHANNELS);
  graft_config_int(config, "out_channels", self->parent.channels, self->parent.channels,
                   self->parent.channels);
  self->parent.text_width = graft_config_int(config, "joint_attention_dim", 15360, 1, 1 << 17);
  self->time_channels = graft_config_int(config, "timestep_guidance_channels", 256, 2, 4096);
  self->heads = graft_config_int(config, "num_attention_heads", 48, 1, 256);
  self->head_size = graft_config_int(config, "attention_head_dim", 128, 2, 1024);
  self->hidden_width =
    (int) (self->heads * self->head_size * MIN(graft_config_positive(config, "mlp_ratio", 3), 64));
  self->double_blocks = graft_config_int(config, "num_layers", 8, 0, 256);
  self->single_blocks = graft_config_int(config, "num_single_layers", 48, 0, 256);
  self->embeds_guidance = graft_config_flag(config, "guidance_embeds", TRUE);
  self->epsilon = (float) graft_config_positive(config, "eps", 1e-6);
  self->rotary.base = graft_config_positive(config, "rope_theta", 2000);
  graft_rotary_configure(&self->rotary, config, "axes_dims_rope", AXES, self->head_size);
}

/* The text is at (0, 0, 0, index). */
static void
fill_text_positions(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for (gint64 i = 0; i < count / AXES; i++)
    memcpy((float *) values + i * AXES, (float[AXES]){0, 0, 0, i}, AXES * sizeof(float));
}

/* Reference n, from 1, is at (10n, row, column, 0). The image comes last, with n = 0. */
static void
fill_image_positions(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  const GraftBatchShape *shape = &conditions->shape;
  float(*position)[AXES] = values;

  for (int i = 0; i <= shape->n_references; i++) {
    int n = i < shape->n_references ? i + 1 : 0;
    GraftSize size = n == 0 ? shape->size : shape->references[n - 1];

    for (int row = 0; row < size.height / conditions->grid.stride; row++)
      for (int column = 0; column < size.width / conditions->grid.stride; column++)
        memcpy(position++, (float[AXES]){10 * n, row, column}, sizeof *position);
  }
}

static void
fill_guidance(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  *(float *) values = 1000 * conditions->guidance;
}

static GraftTensor *
embed_time(const GraftFlux2Transformer *self, GraftScope scope, const GraftBatchShape *shape)
{
  gint64 width = (gint64) self->heads * self->head_size;
  GraftTensor *time = graft_op_sinusoid(graft_derived_timesteps(scope, shape), self->time_channels);

  time = graft_time_mlp(graft_in(scope, "timestep_embedder"), time, width, FALSE);
  if (self->embeds_guidance) {
    GraftTensor *h =
      graft_derived(scope, "guidance", GRAFT_F32, GRAFT_SHAPE(shape->batch), fill_guidance);

    h = graft_op_sinusoid(h, self->time_channels);
    time =
      graft_op_add(time, graft_time_mlp(graft_in(scope, "guidance_embedder"), h, width, FALSE));
  }
  return graft_op_activate(time, GRAFT_SILU);
}

static GraftTensor *
mlp(const void *data, GraftScope scope, GraftTensor *x)
{
  const GraftFlux2Transformer *self = data;
  GraftTensor *h = graft_linear_unbiased(graft_in(scope, "linear_in"), x, 2L * self->hidden_width);

  return graft_linear_unbiased(graft_in(scope, "linear_out"), graft_op_gate(h, GRAFT_SILU, 0),
                               graft_channels(x));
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
  GraftTensor *qk[2];

  for (int i = 0; i < 2; i++) {
    qk[i] =
      graft_head_norm(graft_in(scope, "norm_%c", "qk"[i]), graft_op_channels(all, i * width, width),
                      self->head_size, self->epsilon);
    qk[i] = graft_op_rotate(qk[i], angles, FALSE);
  }

  GraftTensor *h = graft_op_attention(qk[0], qk[1], graft_op_channels(all, 2 * width, width),
                                      self->heads, spec->attention_mask);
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

/* The last join is before the @predicted tokens, so that they can be taken without a copy. */
static GraftTensor *
merge_streams(GraftTensor *text, GraftTensor *image, gint64 predicted)
{
  gint64 batch = graft_batch(image), given = graft_tokens(image) - predicted,
         width = graft_channels(image);

  if (given > 0) {
    text = graft_op_join(text, graft_op_tokens(image, 0, GRAFT_SHAPE(batch, given, width)));
    image = graft_op_tokens(image, given, GRAFT_SHAPE(batch, predicted, width));
  }
  return graft_op_join(text, image);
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
  GraftTensor *time = embed_time(self, graft_in(scope, "time_guidance_embed"), in->shape);

  x = graft_linear_unbiased(graft_in(scope, "x_embedder"), x, width);
  GraftMmditStream image = start_stream(self, scope, "img", x, time, fill_image_positions, "ff");
  x = graft_linear_unbiased(graft_in(scope, "context_embedder"), in->text.rows, width);
  GraftMmditStream text =
    start_stream(self, scope, "txt", x, time, fill_text_positions, "ff_context");

  for (int i = 0; i < self->double_blocks; i++) {
    graft_graph_begin_block(graph);
    graft_mmdit_block(&spec, graft_in(scope, "transformer_blocks.%d", i), &text, &image, mlp, self);
    graft_graph_end_block(graph);
  }

  GraftAdaLn modulation = graft_adaln_chunk(
    graft_linear_unbiased(graft_in(scope, "single_stream_modulation.linear"), time, 3 * width),
    width, 0);
  GraftTensor *angles = merge_streams(text.angles, image.angles, predicted);

  x = merge_streams(text.x, image.x, predicted);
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

/* Single files have Black Forest Labs' keys. */
static const GraftKeyRule rules[] = {
  {"^x_embedder.", .to = "^img_in."},
  {"^context_embedder.", .to = "^txt_in."},
  {"^time_guidance_embed.timestep_embedder.", .to = "^time_in."},
  {"^time_guidance_embed.guidance_embedder.", .to = "^guidance_in."},
  {"_in.linear_1.", .to = "_in.in_layer."},
  {"_in.linear_2.", .to = "_in.out_layer."},
  {".linear.", ".lin.", .within = "_stream_modulation"},
  {"^norm_out.linear.", "^final_layer.adaLN_modulation.1.", .swapped = TRUE},
  {"^proj_out.", .to = "^final_layer.linear."},

  {"^single_transformer_blocks.", .to = "^single_blocks."},
  {".attn.to_qkv_mlp_proj.", .to = ".linear1."},
  {".attn.to_out.", ".linear2.", .within = "^single_blocks."},
  {".attn.norm_", ".norm_", .within = "^single_blocks."},

  {"^transformer_blocks.", .to = "^double_blocks."},
  {".attn.to_q.", .to = ".img_attn.qkv.", 0, 3},
  {".attn.to_k.", .to = ".img_attn.qkv.", 1, 3},
  {".attn.to_v.", .to = ".img_attn.qkv.", 2, 3},
  {".attn.to_out.0.", .to = ".img_attn.proj."},
  {".attn.add_q_proj.", .to = ".txt_attn.qkv.", 0, 3},
  {".attn.add_k_proj.", .to = ".txt_attn.qkv.", 1, 3},
  {".attn.add_v_proj.", .to = ".txt_attn.qkv.", 2, 3},
  {".attn.to_add_out.", .to = ".txt_attn.proj."},
  {".attn.norm_added_", .to = ".txt_attn.norm_"},
  {".attn.norm_", .to = ".img_attn.norm_"},
  {".ff.", .to = ".img_mlp."},
  {".ff_context.", .to = ".txt_mlp."},
  {"_mlp.linear_in.", .to = "_mlp.0."},
  {"_mlp.linear_out.", .to = "_mlp.2."},

  {".norm_q.weight", .to = ".norm.query_norm.scale"},
  {".norm_k.weight", .to = ".norm.key_norm.scale"},
  {0},
};

static const GraftKeyMap native = {.rules = rules};

/* ComfyUI saves the norms with the usual ending. */
static void
rename_keys(GraftWeights *weights)
{
  graft_weights_rename(weights, ".query_norm.weight", ".query_norm.scale");
  graft_weights_rename(weights, ".key_norm.weight", ".key_norm.scale");
}

static void
infer_config(GraftConfigInference m)
{
  int width = graft_infer_dim(m, 0, "x_embedder.weight");
  int head_size = graft_infer_dim(m, 0, "transformer_blocks.0.attn.norm_q.weight");

  graft_infer_set_dim(m, "in_channels", 1, "x_embedder.weight");
  graft_infer_set_dim(m, "joint_attention_dim", 1, "context_embedder.weight");
  graft_infer_set_int(m, "attention_head_dim", head_size);
  graft_infer_set_int(m, "num_attention_heads", width / head_size);
  graft_infer_depth(m, "num_layers", "transformer_blocks.", width,
                    GRAFT_DEPTHS({3072, 5}, {4096, 8}, {6144, 8}));
  graft_infer_depth(m, "num_single_layers", "single_transformer_blocks.", width,
                    GRAFT_DEPTHS({3072, 20}, {4096, 24}, {6144, 48}));
  graft_infer_set(m, "guidance_embeds",
                  json_boolean(graft_infer_has(m, "time_guidance_embed.guidance_embedder.")));
}

static const GraftNetworkFile single_file = {
  "double_stream_modulation_img.linear.weight", {&native}, infer_config, rename_keys};

const GraftNetworkClass graft_flux2_transformer_class = {
  sizeof(GraftFlux2Transformer), "diffusion_pytorch_model", .file = &single_file,
  .lora_keys = &native,          .configure = configure,    .predict = predict};
