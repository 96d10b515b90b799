#include "models/wan/transformer.h"

#include "nn/mlp.h"

#define AXES 3
#define IMAGE_EPSILON 1e-5F

void
graft_wan_configure(gpointer network, GraftConfig *config)
{
  GraftWanTransformer *self = network;

  graft_config_expect(config,
                      "{\"_class_name\": \"WanTransformer3DModel\", \"patch_size\": [1, 2, 2],"
                      " \"cross_attn_norm\": true, \"qk_norm\": \"rms_norm_across_heads\","
                      " \"pos_embed_seq_len\": 0}");
  self->parent.channels =
    graft_config_int(config, "out_channels", 16, 1, GRAFT_MAX_LATENT_CHANNELS);
  self->in_channels = graft_config_int(config, "in_channels", 16, 1, 1024);
  self->heads = graft_config_int(config, "num_attention_heads", 40, 1, 256);
  self->head_size = graft_config_int(config, "attention_head_dim", 128, 6, 1024);
  self->width = self->heads * self->head_size;
  self->blocks = graft_config_int(config, "num_layers", 40, 1, 256);
  self->mlp_width = graft_config_int(config, "ffn_dim", 13824, 1, 1 << 17);
  self->parent.text_width = graft_config_int(config, "text_dim", 4096, 1, 1 << 17);
  self->image_width = graft_config_int(config, "image_dim", 0, 1, 1 << 17);
  self->time_channels = graft_config_int(config, "freq_dim", 256, 2, 4096);
  self->epsilon = (float) graft_config_positive(config, "eps", 1e-6);
  graft_config_require(config, "attention_head_dim", self->head_size % 2 == 0);
  graft_config_require(config, "added_kv_proj_dim",
                       graft_config_int(config, "added_kv_proj_dim", 0, 1, 1 << 18) ==
                         (self->image_width > 0 ? self->width : 0));

  int across = self->head_size / 6 * 2;
  self->rotary = (GraftRotary){{self->head_size - 2 * across, across, across}, 10000};
}

static void
fill_first_frame_mask(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  const GraftBatchShape *shape = &conditions->shape;
  gint64 given = shape->past == 0 ? count / conditions->grid.frames : 0;

  for (gint64 i = 0; i < count; i++)
    ((float *) values)[i] = i < given ? 1 : 0;
}

GraftTensor *
graft_wan_first_frame_mask(GraftScope scope, const GraftDenoiserInputs *in)
{
  const GraftWanTransformer *self = scope.network;
  GraftShape shape =
    graft_shape_with_channels(in->latents->shape, self->in_channels - 2 * self->parent.channels);

  return graft_op_cast(graft_derived(scope, "given", GRAFT_F32, shape, fill_first_frame_mask),
                       in->latents->type);
}

/* A patch lies within one frame, so the frames are cut up as one tall image. */
GraftTensor *
graft_wan_embed_video(GraftScope scope, GraftTensor *latents)
{
  const GraftWanTransformer *self = scope.network;
  const gint64 *dims = latents->shape.dims;
  GraftTensor *x =
    graft_op_tokens(latents, 0, GRAFT_SHAPE(dims[0], dims[1] * dims[2], dims[3], dims[4]));
  GraftTensor *weight = graft_weight(graft_in(scope, "patch_embedding.weight"),
                                     GRAFT_SHAPE(self->width, self->in_channels, 1, 2, 2));
  GraftTensor *bias =
    graft_weight(graft_in(scope, "patch_embedding.bias"), GRAFT_SHAPE(self->width));

  return graft_op_linear(graft_op_patch(x, FALSE), weight, (GraftEpilogue){bias, .scale = 1});
}

GraftWanTime
graft_wan_embed_time(GraftScope scope, GraftTensor *timesteps)
{
  const GraftWanTransformer *self = scope.network;
  GraftTensor *embedding =
    graft_time_mlp(graft_in(scope, "condition_embedder.time_embedder"),
                   graft_op_sinusoid(timesteps, self->time_channels), self->width, TRUE);

  return (GraftWanTime){embedding,
                        graft_linear(graft_in(scope, "condition_embedder.time_proj"),
                                     graft_op_activate(embedding, GRAFT_SILU), 6L * self->width)};
}

GraftWanContext
graft_wan_embed_context(GraftScope scope, const GraftDenoiserInputs *in)
{
  const GraftWanTransformer *self = scope.network;
  GraftTensor *text = in->text.rows, *image = graft_denoiser_input(in, "opening_rows");
  GraftScope of_text = graft_in(scope, "condition_embedder.text_embedder"),
             of_image = graft_in(scope, "condition_embedder.image_embedder");

  text = graft_op_activate(graft_linear(graft_in(of_text, "linear_1"), text, self->width),
                           GRAFT_TANH_GELU);
  text = graft_linear(graft_in(of_text, "linear_2"), text, self->width);
  if (image != NULL) {
    image = graft_layer_norm(graft_in(of_image, "norm1"), image, IMAGE_EPSILON);
    image = graft_linear(graft_in(of_image, "ff.net.0.proj"), image, self->image_width);
    image = graft_linear(graft_in(of_image, "ff.net.2"), graft_op_activate(image, GRAFT_GELU),
                         self->width);
    image = graft_layer_norm(graft_in(of_image, "norm2"), image, IMAGE_EPSILON);
  }
  return (GraftWanContext){text, image};
}

GraftTensor *
graft_wan_head_vectors(GraftScope scope, GraftWanTime time)
{
  return graft_add_table(scope, graft_op_concat(time.embedding, time.embedding), 2);
}

/* The norms of queries and keys span all heads. */
static GraftTensor *
attend_self(const GraftWanTransformer *self, GraftScope block, GraftTensor *x,
            const GraftWanPass *pass)
{
  GraftScope attention = graft_in(block, "attn1");
  GraftTensor *qkv[3];

  graft_linears(attention, GRAFT_STRINGS("to_q", "to_k", "to_v"), x, self->width, TRUE, qkv);
  for (int i = 0; i < 2; i++) {
    qkv[i] = graft_rms_norm(graft_in(attention, "norm_%c", "qk"[i]), qkv[i], self->epsilon);
    qkv[i] = graft_op_rotate(qkv[i], pass->angles, FALSE);
  }
  if (pass->extend != NULL) {
    qkv[1] = pass->extend(pass, graft_in(block, "keys"), qkv[1]);
    qkv[2] = pass->extend(pass, graft_in(block, "values"), qkv[2]);
  }
  x = graft_op_attention(qkv[0], qkv[1], qkv[2], self->heads, pass->mask);
  return graft_linear(graft_in(attention, "to_out.0"), x, self->width);
}

/* @layers make the keys and the values, and @norm is the keys'. */
static GraftTensor *
attend_to(const GraftWanTransformer *self, GraftScope attention, const char *const *layers,
          const char *norm, GraftTensor *q, GraftTensor *rows)
{
  GraftTensor *kv[2];

  graft_linears(attention, layers, rows, self->width, TRUE, kv);
  kv[0] = graft_rms_norm(graft_in(attention, "%s", norm), kv[0], self->epsilon);
  return graft_op_attention(q, kv[0], kv[1], self->heads, (GraftAttentionMask){0});
}

/* The text's padding is attended too. */
static GraftTensor *
attend_context(const GraftWanTransformer *self, GraftScope scope, GraftTensor *x,
               GraftWanContext context)
{
  GraftScope attention = graft_in(scope, "attn2");
  GraftTensor *h = graft_layer_norm(graft_in(scope, "norm2"), x, self->epsilon);
  GraftTensor *q = graft_linear(graft_in(attention, "to_q"), h, self->width);

  q = graft_rms_norm(graft_in(attention, "norm_q"), q, self->epsilon);
  h = attend_to(self, attention, GRAFT_STRINGS("to_k", "to_v"), "norm_k", q, context.text);
  if (context.image != NULL)
    h = graft_op_add(h, attend_to(self, attention, GRAFT_STRINGS("add_k_proj", "add_v_proj"),
                                  "norm_added_k", q, context.image));
  return graft_linear_onto(graft_in(attention, "to_out.0"), h, x);
}

GraftTensor *
graft_wan_blocks(GraftScope root, GraftTensor *x, const GraftWanPass *pass)
{
  const GraftWanTransformer *self = root.network;

  for (int i = 0; i < self->blocks; i++) {
    graft_graph_begin_block(root.graph);

    GraftScope scope = graft_in(root, "blocks.%d", i);
    GraftTensor *vectors = graft_add_table(scope, pass->time.vectors, 6), *h;
    GraftAdaLn attention = graft_adaln_chunk(vectors, self->width, 0),
               mlp = graft_adaln_chunk(vectors, self->width, 1);

    h = attend_self(self, scope, graft_adaln(x, attention, self->epsilon), pass);
    x = attend_context(self, scope, graft_adaln_gate(x, h, attention), pass->context);
    h = graft_feed_forward(graft_in(scope, "ffn"), graft_adaln(x, mlp, self->epsilon),
                           self->mlp_width, GRAFT_TANH_GELU, TRUE);
    x = graft_adaln_gate(x, h, mlp);
    graft_graph_end_block(root.graph);
  }
  return x;
}

static void
fill_positions(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  int rows = conditions->shape.size.height / conditions->grid.patch,
      columns = conditions->shape.size.width / conditions->grid.patch;
  float(*position)[AXES] = values;

  for (int frame = 0; frame < conditions->grid.frames; frame++)
    for (int row = 0; row < rows; row++)
      for (int column = 0; column < columns; column++)
        memcpy(position++, (float[AXES]){frame, row, column}, sizeof *position);
}

/* TI2V puts the clean first frame in place of the noisy one, at timestep 0. */
static void
fill_frame_timesteps(const GraftConditions *conditions, int index, void *values, gint64 count)
{
  int frames = conditions->grid.frames;
  *(float *) values = index % frames == 0 ? 0 : conditions->info[index / frames].timestep;
}

/* Factors for each frame's channels. */
enum { NOISY, GIVEN, BY_SIGMA, BY_MINUS_SIGMA, N_FACTORS };

static void
fill_frame_factors(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  gint64 channels = count / conditions->grid.frames / N_FACTORS;
  const GraftSampleInfo *info = &conditions->info[sample];
  float sigma = info->sigma > 0 ? info->sigma : MAX(info->timestep, 0.1F) / GRAFT_N_TIMESTEPS;
  const float first[N_FACTORS] = {0, 1, 1 / sigma, -1 / sigma}, later[N_FACTORS] = {1};

  for (gint64 i = 0; i < count; i++)
    ((float *) values)[i] = (i < N_FACTORS * channels ? first : later)[i / channels % N_FACTORS];
}

static GraftTensor *
weigh_frames(GraftTensor *x, GraftTensor *factors, int factor, GraftTensor *addend)
{
  GraftTensor *scale = graft_op_channels(factors, factor * graft_channels(x), graft_channels(x));
  return graft_op_modulate(x, (GraftModulation){0, scale, .addend = addend});
}

/* @x is what the patches are cut from. There is a timestep for each sample, or for each frame. */
static GraftTensor *
transform(GraftScope scope, const GraftDenoiserInputs *in, GraftTensor *x, GraftTensor *timesteps)
{
  const GraftWanTransformer *self = scope.network;
  gint64 batch = graft_batch(x), runs = graft_elements(timesteps) / batch;
  GraftWanPass pass = {0};

  x = graft_wan_embed_video(scope, x);
  pass.angles =
    graft_derived_angles(scope, "positions", batch, graft_tokens(x), self->rotary, fill_positions);
  pass.time = graft_wan_embed_time(scope, timesteps);
  if (runs > 1)
    pass.time = (GraftWanTime){
      graft_op_reshape(pass.time.embedding, GRAFT_SHAPE(batch, runs, self->width)),
      graft_op_reshape(pass.time.vectors, GRAFT_SHAPE(batch, runs, 6L * self->width))};
  pass.context = graft_wan_embed_context(scope, in);
  x = graft_wan_blocks(scope, x, &pass);

  GraftTensor *vectors = graft_wan_head_vectors(scope, pass.time);
  x = graft_adaln(x, graft_adaln_pair(vectors), self->epsilon);
  x = graft_linear(graft_in(scope, "proj_out"), x, 4L * self->parent.channels);
  return graft_op_tokens(graft_op_unpatch(x, TRUE), 0, in->latents->shape);
}

/* The first frame's velocity is known: (noisy − clean) / σ. With that in the prediction, the frame
 * has no loss, and a sampler arrives at it. */
static GraftTensor *
predict_after(GraftScope scope, const GraftDenoiserInputs *in, GraftTensor *clean)
{
  GraftTensor *noisy = in->latents;
  gint64 batch = graft_batch(noisy), frames = noisy->shape.dims[1];
  GraftTensor *factors =
    graft_op_cast(graft_derived(scope, "frame_factors", GRAFT_F32,
                                GRAFT_SHAPE(batch, frames, N_FACTORS * graft_channels(noisy)),
                                fill_frame_factors),
                  noisy->type);
  GraftTensor *timesteps =
    graft_derived(scope, "timesteps", GRAFT_F32, GRAFT_SHAPE(batch * frames), fill_frame_timesteps);
  GraftTensor *x = weigh_frames(noisy, factors, NOISY, weigh_frames(clean, factors, GIVEN, NULL));
  GraftTensor *known =
    weigh_frames(noisy, factors, BY_SIGMA, weigh_frames(clean, factors, BY_MINUS_SIGMA, NULL));

  return weigh_frames(transform(scope, in, x, timesteps), factors, NOISY, known);
}

static GraftTensor *
predict(GraftScope scope, const GraftDenoiserInputs *in)
{
  const GraftWanTransformer *self = scope.network;
  GraftTensor *x = in->latents, *first_frame = graft_denoiser_input(in, "opening_latents");

  if (first_frame != NULL && self->in_channels == self->parent.channels)
    return predict_after(scope, in, first_frame);
  if (first_frame != NULL)
    x = graft_op_concat(graft_op_concat(x, graft_wan_first_frame_mask(scope, in)), first_frame);
  return transform(scope, in, x, graft_derived_timesteps(scope, in->shape));
}

/* Single files have the keys of Wan's own code. */
static const GraftKeyRule rules[] = {
  {"^condition_embedder.time_embedder.linear_1.", .to = "^time_embedding.0."},
  {"^condition_embedder.time_embedder.linear_2.", .to = "^time_embedding.2."},
  {"^condition_embedder.time_proj.", .to = "^time_projection.1."},
  {"^condition_embedder.text_embedder.linear_1.", .to = "^text_embedding.0."},
  {"^condition_embedder.text_embedder.linear_2.", .to = "^text_embedding.2."},
  {"^condition_embedder.image_embedder.norm1.", .to = "^img_emb.proj.0."},
  {"^condition_embedder.image_embedder.ff.net.0.proj.", .to = "^img_emb.proj.1."},
  {"^condition_embedder.image_embedder.ff.net.2.", .to = "^img_emb.proj.3."},
  {"^condition_embedder.image_embedder.norm2.", .to = "^img_emb.proj.4."},
  {"^scale_shift_table", .to = "^head.modulation"},
  {"^proj_out.", .to = "^head.head."},
  {".scale_shift_table", .to = ".modulation"},
  {".attn1.", .to = ".self_attn."},
  {".attn2.", .to = ".cross_attn."},
  {".to_q.", .to = ".q."},
  {".to_k.", .to = ".k."},
  {".to_v.", .to = ".v."},
  {".to_out.0.", .to = ".o."},
  {".add_k_proj.", .to = ".k_img."},
  {".add_v_proj.", .to = ".v_img."},
  {".norm_added_k.", .to = ".norm_k_img."},
  {".norm2.", .to = ".norm3."},
  {".ffn.net.0.proj.", .to = ".ffn.0."},
  {".ffn.net.2.", .to = ".ffn.2."},
  {0},
};

const GraftKeyMap graft_wan_key_map = {.rules = rules};

static void
infer_config(GraftConfigInference m)
{
  int width = graft_infer_dim(m, 0, "patch_embedding.weight");
  int head_size = graft_config_int(m.config, "attention_head_dim", 128, 1, 1024);

  graft_infer_set_int(m, "num_attention_heads", width / head_size);
  graft_infer_set_dim(m, "in_channels", 1, "patch_embedding.weight");
  graft_infer_set_int(m, "out_channels", graft_infer_dim(m, 0, "proj_out.weight") / 4);
  graft_infer_set_dim(m, "text_dim", 1, "condition_embedder.text_embedder.linear_1.weight");
  graft_infer_set_dim(m, "freq_dim", 1, "condition_embedder.time_embedder.linear_1.weight");
  graft_infer_set_dim(m, "ffn_dim", 0, "blocks.0.ffn.net.0.proj.weight");
  graft_infer_depth(m, "num_layers", "blocks.", width,
                    GRAFT_DEPTHS({1536, 30}, {3072, 30}, {5120, 40}));
  if (graft_infer_has(m, "condition_embedder.image_embedder.norm1.")) {
    graft_infer_set_dim(m, "image_dim", 0, "condition_embedder.image_embedder.norm1.weight");
    graft_infer_set_int(m, "added_kv_proj_dim", width);
  }
}

static const GraftNetworkFile single_file = {
  "condition_embedder.time_proj.weight", {&graft_wan_key_map}, .infer_config = infer_config};

const GraftNetworkClass graft_wan_transformer_class = {
  sizeof(GraftWanTransformer),     "diffusion_pytorch_model",        .file = &single_file,
  .lora_keys = &graft_wan_key_map, .configure = graft_wan_configure, .predict = predict};
