#include "models/wan/transformer.h"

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
  self->channels = graft_config_int(config, "out_channels", 16, 1, GRAFT_MAX_LATENT_CHANNELS);
  self->in_channels = graft_config_int(config, "in_channels", 16, 1, 1024);
  self->heads = graft_config_int(config, "num_attention_heads", 40, 1, 256);
  self->head_size = graft_config_int(config, "attention_head_dim", 128, 6, 1024);
  self->width = self->heads * self->head_size;
  self->blocks = graft_config_int(config, "num_layers", 40, 1, 256);
  self->mlp_width = graft_config_int(config, "ffn_dim", 13824, 1, 1 << 17);
  self->text_width = graft_config_int(config, "text_dim", 4096, 1, 1 << 17);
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
fill_given(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  const GraftBatchShape *shape = &conditions->shape;
  gint64 given = shape->past == 0 ? count / graft_latent_frames(conditions->model, shape->size) : 0;

  for (gint64 i = 0; i < count; i++)
    ((float *) values)[i] = i < given ? 1 : 0;
}

GraftTensor *
graft_wan_first_frame_mask(GraftScope scope, const GraftDenoiserInputs *in)
{
  const GraftWanTransformer *self = scope.network;
  GraftShape shape =
    graft_shape_with_channels(in->latents->shape, self->in_channels - 2 * self->channels);

  return graft_op_cast(graft_derived(scope, "given", GRAFT_F32, shape, fill_given),
                       in->latents->type);
}

/* A patch lies within one frame, so the frames are cut up as one tall image. */
GraftTensor *
graft_wan_embed_video(const GraftWanTransformer *self, GraftScope scope, GraftTensor *latents)
{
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
graft_wan_embed_time(const GraftWanTransformer *self, GraftScope scope, GraftTensor *timesteps)
{
  GraftTensor *embedding = graft_embed_number(&(GraftMmditSpec){.biased = TRUE},
                                              graft_in(scope, "condition_embedder.time_embedder"),
                                              timesteps, self->time_channels, self->width);

  return (GraftWanTime){embedding,
                        graft_linear(graft_in(scope, "condition_embedder.time_proj"),
                                     graft_op_activate(embedding, GRAFT_SILU), 6L * self->width)};
}

GraftWanContext
graft_wan_embed_context(const GraftWanTransformer *self, GraftScope scope, GraftTensor *text,
                        GraftTensor *image)
{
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

static GraftTensor *
add_table(GraftScope scope, GraftTensor *vectors, gint64 count)
{
  GraftTensor *table = graft_weight(graft_in(scope, "scale_shift_table"),
                                    GRAFT_SHAPE(1, count, graft_channels(vectors) / count));
  return graft_op_modulate(vectors, (GraftModulation){1, .shift = graft_op_fp32_row(table)});
}

GraftTensor *
graft_wan_head_vectors(GraftScope scope, GraftWanTime time)
{
  return add_table(scope, graft_op_concat(time.embedding, time.embedding), 2);
}

GraftTensor *
graft_wan_block_vectors(GraftScope scope, GraftWanTime time)
{
  return add_table(scope, time.vectors, 6);
}

/* The norms of queries and keys span all heads. */
void
graft_wan_project(const GraftWanTransformer *self, GraftScope scope, GraftTensor *x,
                  GraftTensor *angles, GraftTensor *qkv[3])
{
  GraftScope attention = graft_in(scope, "attn1");

  graft_linears(attention, GRAFT_STRINGS("to_q", "to_k", "to_v"), x, self->width, TRUE, qkv);
  for (int i = 0; i < 2; i++) {
    qkv[i] = graft_rms_norm(graft_in(attention, "norm_%c", "qk"[i]), qkv[i], self->epsilon);
    qkv[i] = graft_op_rotate(qkv[i], angles, FALSE);
  }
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
GraftTensor *
graft_wan_attend_context(const GraftWanTransformer *self, GraftScope scope, GraftTensor *x,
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
graft_wan_feed_forward(const GraftWanTransformer *self, GraftScope scope, GraftTensor *x)
{
  x = graft_linear(graft_in(scope, "ffn.net.0.proj"), x, self->mlp_width);
  return graft_linear(graft_in(scope, "ffn.net.2"), graft_op_activate(x, GRAFT_TANH_GELU),
                      self->width);
}

static void
fill_positions(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  const GraftModel *model = conditions->model;
  int rows = conditions->shape.size.height / model->latents.multiple,
      columns = conditions->shape.size.width / model->latents.multiple;
  float(*position)[AXES] = values;

  for (int frame = 0; frame < graft_latent_frames(model, conditions->shape.size); frame++)
    for (int row = 0; row < rows; row++)
      for (int column = 0; column < columns; column++)
        memcpy(position++, (float[AXES]){frame, row, column}, sizeof *position);
}

static GraftTensor *
block(const GraftWanTransformer *self, GraftScope scope, GraftTensor *x, GraftWanTime time,
      GraftWanContext context, GraftTensor *angles)
{
  GraftTensor *vectors = graft_wan_block_vectors(scope, time), *qkv[3], *h;
  GraftAdaLn attention = graft_adaln_chunk(vectors, self->width, 0),
             mlp = graft_adaln_chunk(vectors, self->width, 1);

  graft_wan_project(self, scope, graft_adaln(x, attention, self->epsilon), angles, qkv);
  h = graft_op_attention(qkv[0], qkv[1], qkv[2], self->heads, (GraftAttentionMask){0});
  x =
    graft_adaln_gate(x, graft_linear(graft_in(scope, "attn1.to_out.0"), h, self->width), attention);
  x = graft_wan_attend_context(self, scope, x, context);
  return graft_adaln_gate(
    x, graft_wan_feed_forward(self, scope, graft_adaln(x, mlp, self->epsilon)), mlp);
}

static GraftTensor *
predict(GraftScope scope, const GraftDenoiserInputs *in)
{
  const GraftWanTransformer *self = scope.network;
  GraftGraph *graph = scope.graph;
  GraftTensor *x = in->latents, *first_frame = graft_denoiser_input(in, "opening_latents");

  if (first_frame != NULL)
    x = graft_op_concat(graft_op_concat(x, graft_wan_first_frame_mask(scope, in)), first_frame);
  x = graft_wan_embed_video(self, scope, x);

  GraftTensor *angles = graft_derived_angles(scope, "positions", graft_batch(x), graft_tokens(x),
                                             self->rotary, fill_positions);
  GraftWanTime time = graft_wan_embed_time(self, scope, graft_derived_timesteps(scope, in->shape));
  GraftWanContext context =
    graft_wan_embed_context(self, scope, in->text.rows, graft_denoiser_input(in, "opening_rows"));

  for (int i = 0; i < self->blocks; i++) {
    graft_graph_begin_block(graph);
    x = block(self, graft_in(scope, "blocks.%d", i), x, time, context, angles);
    graft_graph_end_block(graph);
  }

  GraftTensor *vectors = graft_wan_head_vectors(scope, time);
  GraftAdaLn last = {.shift = graft_op_channels(vectors, 0, self->width)};
  last.scale = graft_op_channels(vectors, self->width, self->width);
  x = graft_adaln(x, last, self->epsilon);
  x = graft_linear(graft_in(scope, "proj_out"), x, 4L * self->channels);
  return graft_op_tokens(graft_op_unpatch(x, TRUE), 0, in->latents->shape);
}

const GraftNetworkClass graft_wan_transformer_class = {
  sizeof(GraftWanTransformer), "diffusion_pytorch_model", NULL,
  &graft_wan_transformer_file, &graft_wan_key_map,        graft_wan_configure,
  .predict = predict};
