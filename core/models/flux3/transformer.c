/* FLUX.3's transformer has one kind of block, with attention and the MLP side by side. The text,
 * the references and the image each pass blocks of their own, and then share the rest. */
#include "networks/bfl-keys.h"
#include "networks/mmdit.h"

typedef struct {
  GraftNetwork parent;
  int heads, head_size, width, hidden_width;
  int own_blocks, joint_blocks;
  int time_channels;
  gboolean is_flow_map; /* it is also told the timestep that it steps to */
  float epsilon;
  GraftRotary rotary;
} GraftFlux3Transformer;

#define AXES 4
#define SPACING 0.5F /* of an image's rows and columns */

static void
configure(gpointer network, GraftConfig *config)
{
  GraftFlux3Transformer *self = network;

  graft_config_expect(config, "{\"_class_name\": \"Flux3Transformer2DModel\"}");
  self->parent.channels = graft_mmdit_channels(config, "cond_in_channels", 128);
  self->parent.text_width = graft_config_int(config, "joint_attention_dim", 20480, 1, 1 << 17);
  self->heads = graft_config_int(config, "num_attention_heads", 24, 1, 256);
  self->head_size = graft_config_int(config, "attention_head_dim", 128, 2, 1024);
  self->width = self->heads * self->head_size;
  self->hidden_width = graft_mmdit_mlp_width(config, self->width, 3);
  self->own_blocks = graft_config_int(config, "num_layers", 5, 0, 256);
  self->joint_blocks = graft_config_int(config, "num_single_layers", 28, 0, 256);
  self->time_channels = graft_config_int(config, "timestep_channels", 256, 2, 4096);
  self->is_flow_map = graft_config_flag(config, "flow_map", FALSE);
  self->epsilon = (float) graft_config_positive(config, "eps", 1e-6);
  self->rotary.base = graft_config_positive(config, "rope_theta", 10000);
  graft_rotary_configure(&self->rotary, config, "axes_dims_rope", AXES, self->head_size);
}

static void
fill_image_positions(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  graft_put_image_positions(values, conditions, conditions->shape.size,
                            (GraftImagePositions){AXES, SPACING, .origin = {0}});
}

/* Reference n, from 1, has −n on the last axis. */
static void
fill_reference_positions(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for (int i = 0; i < conditions->shape.n_references; i++)
    values =
      graft_put_image_positions(values, conditions, conditions->shape.references[i],
                                (GraftImagePositions){AXES, SPACING, .origin = {0, 0, 0, -1 - i}});
}

/* In training that is the timestep itself, at which a flow map gives the plain velocity. */
static void
fill_next_timestep(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  *(float *) values = conditions->info[sample].timestep - conditions->info[sample].step_size;
}

static GraftTensor *
embed_time(GraftScope scope, const char *name, GraftTensor *timesteps)
{
  const GraftFlux3Transformer *self = scope.network;
  return graft_time_mlp(graft_in(scope, "%s_embedder", name),
                        graft_op_sinusoid(timesteps, self->time_channels), self->width, FALSE);
}

/* [batch, 2, width]: for the text and the references, which take timestep 0, and for the image. */
static GraftTensor *
embed_times(GraftScope scope, gint64 batch)
{
  const GraftFlux3Transformer *self = scope.network;
  GraftShape shape = GRAFT_SHAPE(batch, 2, self->width);
  GraftTensor *times = graft_op_reshape(
    embed_time(scope, "timestep", graft_derived_clean_and_noisy_timesteps(scope, batch)), shape);

  if (self->is_flow_map) {
    GraftTensor *next =
      graft_derived(scope, "next_timesteps", GRAFT_F32, GRAFT_SHAPE(batch), fill_next_timestep);
    times = graft_op_modulate(
      times, (GraftModulation){1, .shift = embed_time(scope, "target_timestep", next)});
  }
  return graft_op_activate(times, GRAFT_SILU);
}

typedef struct {
  GraftTensor *x, *angles, *mask;
  GraftAdaLn adaln;
} Sequence;

static void
run_blocks(GraftScope list, int count, Sequence *sequence)
{
  const GraftFlux3Transformer *self = list.network;
  GraftMmditSpec spec = {self->heads, self->head_size, self->epsilon,
                         .attention_mask.mask = sequence->mask};

  for (int i = 0; i < count; i++) {
    GraftScope scope = graft_in(list, "%d", i);

    graft_graph_begin_block(scope.graph);

    GraftTensor *h = graft_adaln(sequence->x, sequence->adaln, self->epsilon);
    GraftTensor *attended =
      graft_mmdit_self_attention(&spec, graft_in(scope, "attn"), h, sequence->angles);

    attended = graft_linear_unbiased(graft_in(scope, "attn.to_out.0"), attended, self->width);
    h = graft_fused_swiglu(graft_in(scope, "ff"), h, self->hidden_width, attended);
    sequence->x = graft_adaln_gate(sequence->x, h, sequence->adaln);
    graft_graph_end_block(scope.graph);
  }
}

static GraftAdaLn
modulation(GraftScope scope, const char *stage, const char *mode, GraftTensor *time)
{
  gint64 width = graft_channels(time);
  GraftScope layer = graft_in(scope, "%s_stream_modulations.%s.linear", stage, mode);

  return graft_adaln_chunk(graft_linear_unbiased(layer, time, 3 * width), width, 0);
}

/* A mode is the text, the references or the image. */
typedef struct {
  const char *name, *embedder, *blocks;
  GraftFill *fill_positions;
} Mode;

static const Mode text_mode = {"txt", "context_embedder", "txt_mode_blocks", graft_fill_last_axis},
                  reference_mode = {"image_cond", "x_embedders.image_cond",
                                    "mode_blocks.image_cond", fill_reference_positions},
                  image_mode = {"image", "x_embedders.image", "mode_blocks.image",
                                fill_image_positions};

/* Takes @x through the mode's own blocks. The result has the modulation for the joint ones. */
static Sequence
run_mode(GraftScope scope, const Mode *mode, GraftTensor *x, GraftTensor *time, GraftTensor *mask)
{
  const GraftFlux3Transformer *self = scope.network;
  Sequence sequence = {graft_linear_unbiased(graft_in(scope, "%s", mode->embedder), x, self->width),
                       .mask = mask};

  sequence.angles =
    graft_derived_angles(scope, graft_in(scope, "%s_positions", mode->name).path, graft_batch(x),
                         graft_tokens(x), self->rotary, mode->fill_positions);
  sequence.adaln = modulation(scope, "early", mode->name, time);
  run_blocks(graft_in(scope, "%s", mode->blocks), self->own_blocks, &sequence);
  sequence.adaln = modulation(scope, "single", mode->name, time);
  return sequence;
}

/* @before must outlive @sequence. */
static void
prepend(Sequence *sequence, const Sequence *before)
{
  sequence->x = graft_op_join(before->x, sequence->x);
  sequence->angles = graft_op_join(before->angles, sequence->angles);
  sequence->adaln.prefix = &before->adaln;
  sequence->adaln.prefix_tokens = graft_tokens(before->x);
}

static GraftTensor *
text_mask(GraftScope scope, const char *port, const GraftTensor *x)
{
  return graft_derived(scope, port, GRAFT_I32, GRAFT_SHAPE(graft_batch(x), graft_tokens(x)),
                       graft_fill_text_mask);
}

static GraftTensor *
predict(GraftScope scope, const GraftDenoiserInputs *in)
{
  const GraftFlux3Transformer *self = scope.network;
  GraftShape vector = GRAFT_SHAPE(in->shape->batch, self->width);
  GraftTensor *times = embed_times(scope, in->shape->batch);
  GraftTensor *clean = graft_op_tokens(times, 0, vector),
              *noisy = graft_op_tokens(times, 1, vector);
  GraftTensor *given = graft_denoiser_input(in, "references"), *rows = in->text.rows;
  Sequence text = run_mode(scope, &text_mode, rows, clean, text_mask(scope, "text_mask", rows));
  Sequence references = {0};

  if (given != NULL) {
    references = run_mode(scope, &reference_mode, given, clean, NULL);
    prepend(&references, &text);
  }

  Sequence all = run_mode(scope, &image_mode, in->latents, noisy, NULL);
  GraftShape image = all.x->shape;

  prepend(&all, given != NULL ? &references : &text);
  all.mask = text_mask(scope, "joint_mask", all.x);
  run_blocks(graft_in(scope, "single_transformer_blocks"), self->joint_blocks, &all);

  GraftTensor *x = graft_op_tokens(all.x, all.adaln.prefix_tokens, image);
  GraftTensor *last =
    graft_linear_unbiased(graft_in(scope, "norm_out.linear"), noisy, 2L * self->width);
  return graft_mmdit_head(&(GraftMmditSpec){.epsilon = self->epsilon}, scope, x, last,
                          self->parent.channels);
}

/* clang-format off */
#define RULES                                                                       \
  {"^x_embedders.", .to = "^emb_in."},                                              \
  {"^context_embedder.", .to = "^txt_in."},                                         \
  {"^timestep_embedder.", .to = "^time_in."},                                       \
  {"^target_timestep_embedder.", .to = "^ref_time_in."},                            \
  {"_in.linear_1.", .to = "_in.in_layer."},                                         \
  {"_in.linear_2.", .to = "_in.out_layer."},                                        \
  {".linear.", ".lin.", .within = "_stream_modulations."},                          \
  {"^norm_out.linear.", "^final_layer.image.adaLN_modulation.1.", .swapped = TRUE}, \
  {"^proj_out.", .to = "^final_layer.image.linear."},                               \
  {"^mode_blocks.", .to = "^content_mode_blocks."},                                 \
  {"^single_transformer_blocks.", .to = "^single_blocks."},                         \
  {".attn.to_out.0.", .to = ".attn_out."},                                          \
  {".ff.linear_", .to = ".mlp_"},                                                   \
  {".attn.norm_", .to = ".norm_"},                                                  \
  GRAFT_BFL_NORM_RULES
/* clang-format on */

/* Single files have Black Forest Labs' keys. In some, q, k and v are one tensor. */
static const GraftKeyRule rules[] = {
  RULES,
  {".attn.to_q.", .to = ".q_proj."},
  {".attn.to_k.", .to = ".k_proj."},
  {".attn.to_v.", .to = ".v_proj."},
  {0},
};

static const GraftKeyRule fused_rules[] = {
  RULES,
  {".attn.to_q.", .to = ".qkv.", 0, 3},
  {".attn.to_k.", .to = ".qkv.", 1, 3},
  {".attn.to_v.", .to = ".qkv.", 2, 3},
  {0},
};

static const GraftKeyMap native = {.rules = rules}, fused = {.rules = fused_rules};

/* The projectors only served a loss in its makers' training. */
static void
rename_keys(GraftWeights *weights)
{
  graft_bfl_rename_keys(weights);
  graft_weights_skip(weights, "^repa_projectors\\.");
}

static void
infer_config(GraftConfigInference m)
{
  int width = graft_infer_dim(m, 0, "x_embedders.image.weight");

  graft_infer_set_dim(m, "in_channels", 1, "x_embedders.image.weight");
  graft_infer_set_dim(m, "joint_attention_dim", 1, "context_embedder.weight");
  graft_mmdit_infer_heads(m, "txt_mode_blocks.0.attn", width);
  graft_infer_depth(m, "num_layers", "txt_mode_blocks.", width, GRAFT_DEPTHS({3072, 5}));
  graft_infer_depth(m, "num_single_layers", "single_transformer_blocks.", width,
                    GRAFT_DEPTHS({3072, 28}));
  graft_infer_set(m, "flow_map", json_boolean(graft_infer_has(m, "target_timestep_embedder.")));
}

static const GraftNetworkFile single_file = {
  "txt_mode_blocks.0.attn.to_q.weight", {&native, &fused}, infer_config, rename_keys};

const GraftNetworkClass graft_flux3_transformer_class = {
  sizeof(GraftFlux3Transformer), "diffusion_pytorch_model", .file = &single_file,
  .lora_keys = &native,          .configure = configure,    .predict = predict};
