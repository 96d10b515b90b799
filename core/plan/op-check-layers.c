/* The checks of attention, norms, activations and rearrangements. */
#include "plan/op-check-builder.h"

/* Random ranges are often empty, so some queries see nothing at all. */
static GraftAttentionMask
random_mask(Builder *builder, GraftOpCheckMask rules, gint64 batch, int queries, int keys)
{
  GraftAttentionMask mask = {.causal = rules & GRAFT_CHECK_CAUSAL};

  if (rules & GRAFT_CHECK_RANGES)
    mask.ranges = integers(builder, "ranges", GRAFT_SHAPE(batch, queries, 3, 2), keys + 1);
  if (rules & GRAFT_CHECK_MASK)
    mask.mask = integers(builder, "mask", GRAFT_SHAPE(batch, keys), 3);
  return mask;
}

/* Each sample's first value is far larger than the others, and in bf16 than fp16 can hold. The
 * result is scaled back. */
static GraftTensor *
attend_to_huge_value(Builder *builder, GraftTensor *q, GraftTensor *k, GraftTensor *v, int heads,
                     GraftAttentionMask mask)
{
  float gain = v->type == GRAFT_F16 ? 0x1p7F : 0x1p20F;
  GraftTensor *up = graft_graph_input(builder->graph, "up", GRAFT_F32, v->shape);
  GraftTensor *down = numbers(builder, "down", q->shape, 1 / gain, 0);
  float *gains = give_values(builder, up, graft_bytes(up));

  for (gint64 i = 0; i < graft_elements(up); i++)
    gains[i] = i / graft_channels(v) % graft_tokens(v) == 0 ? gain : 1;
  v = graft_op_modulate(v, (GraftModulation){0, .scale = graft_op_cast(up, v->type)});
  return graft_op_modulate(graft_op_attention(q, k, v, heads, mask),
                           (GraftModulation){0, .scale = graft_op_cast(down, v->type)});
}

static GraftTensor *
attention(Builder *builder, const int *n)
{
  gint64 batch = n[5], channels = (gint64) n[2] * n[3];
  GraftAttentionMask mask = random_mask(builder, n[4], batch, n[0], n[1]);

  if (n[6])
    return attend_to_huge_value(builder, TRAINED(batch, n[0], channels),
                                TRAINED(batch, n[1], channels), TRAINED(batch, n[1], channels),
                                n[2], mask);
  return graft_op_attention(TRAINED(batch, n[0], channels), TRAINED(batch, n[1], channels),
                            TRAINED(batch, n[1], channels), n[2], mask);
}

static GraftTensor *
int8_attention(Builder *builder, const int *n)
{
  builder->graph->int8_attention = TRUE;
  return attention(builder, n);
}

/* Using x twice makes the gradient's kernel take an addend. */
static GraftTensor *
group_norm(Builder *builder, const int *n)
{
  GraftTensor *x = TRAINED(2, n[0], n[1]);
  GraftTensor *y = graft_op_group_norm(x, FROZEN(n[1]), FROZEN(n[1]), n[2], 1e-3F, n[3]);

  return graft_op_add(y, graft_op_activate(x, GRAFT_SILU));
}

static GraftTensor *
layer_norm(Builder *builder, const int *n)
{
  GraftTensor *x = graft_op_activate(TRAINED(2, n[0], n[1]), GRAFT_SILU);
  return graft_op_add(graft_op_layer_norm(x, FROZEN(n[1]), FROZEN(n[1]), 1e-3F), x);
}

/* The matmul spreads the values far into both tails. Its bias goes to the activation. */
static GraftTensor *
wide_values(Builder *builder, const int *n, gint64 channels)
{
  return graft_op_linear(TRAINED(2, n[0], 3), FROZEN(channels, 3),
                         (GraftEpilogue){FROZEN(channels), .scale = (float) n[3]});
}

static GraftTensor *
activate(Builder *builder, const int *n)
{
  return graft_op_activate(wide_values(builder, n, n[1]), n[2]);
}

static GraftTensor *
gate(Builder *builder, const int *n)
{
  return graft_op_gate(wide_values(builder, n, 2L * n[1]), n[2], n[4]);
}

static GraftTensor *
gated(Builder *builder, const int *n)
{
  return graft_op_gated(TRAINED(2, n[0], n[1]), TRAINED(2, n[0], n[1]), n[2]);
}

static GraftTensor *
rms_norm(Builder *builder, const int *n)
{
  GraftTensor *x = TRAINED(2, n[0], (gint64) n[1] * n[2]);
  GraftTensor *y = graft_op_rms_norm(x, FROZEN(n[2]), 1e-3F);

  return graft_op_add(y, graft_op_layer_norm(x, NULL, NULL, 1e-3F));
}

/* Norms that are fused with a modulation, with a rotation of one head or of all, and with a gate
 * and residual. */
static GraftTensor *
fused_norm(Builder *builder, const int *n)
{
  gint64 width = (gint64) n[1] * n[2];
  GraftTensor *x = graft_op_activate(TRAINED(2, n[0], width), GRAFT_SILU);
  GraftTensor *vectors = numbers(builder, "vectors", GRAFT_SHAPE(2, MAX(n[3], 1), 3 * width), 0, 1),
              *parts[3];
  GraftTensor *angles = graft_op_angles(
    numbers(builder, "positions", GRAFT_SHAPE(2, n[0], 1), 0, 200), (GraftRotary){{n[2]}, 256});

  for (int i = 0; i < 3; i++)
    parts[i] = graft_op_channels(graft_op_cast(vectors, x->type), i * width, width);

  GraftTensor *h = graft_op_modulate(graft_op_layer_norm(x, NULL, NULL, 1e-3F),
                                     (GraftModulation){1, parts[0], .shift = parts[1]});
  h = graft_op_rotate(graft_op_rms_norm(h, FROZEN(n[2]), 1e-3F), angles, FALSE);
  h = graft_op_rotate(graft_op_rms_norm(h, FROZEN(width), 1e-3F), angles, FALSE);
  return graft_op_modulate(graft_op_rms_norm(h, FROZEN(width), 1e-3F),
                           (GraftModulation){0, parts[2], .addend = x});
}

static GraftTensor *
rotate(Builder *builder, const int *n)
{
  GraftTensor *angles =
    graft_op_angles(numbers(builder, "positions", GRAFT_SHAPE(2, n[0], 3), 0, 200),
                    (GraftRotary){{2, n[2] - 6, 4}, 256});
  return graft_op_rotate(TRAINED(2, n[0], (gint64) n[1] * n[2]), angles, n[3]);
}

static GraftTensor *
patch(Builder *builder, const int *n)
{
  GraftTensor *patches = graft_op_patch(TRAINED(2, n[0], n[1], n[2]), n[3]);
  return graft_op_unpatch(graft_op_add(patches, trained(builder, patches->shape)), !n[3]);
}

/* The two parts overlap, and leave a column unused. */
static GraftTensor *
slice(Builder *builder, const int *n)
{
  GraftTensor *both = graft_op_join(TRAINED(2, n[0], 3L * n[2]), TRAINED(2, n[1], 3L * n[2]));
  GraftTensor *x = graft_op_tokens(both, 1, GRAFT_SHAPE(2, n[0] + n[1] - 2, 3L * n[2]));
  GraftTensor *sum =
    graft_op_add(graft_op_channels(x, n[2], n[2]), graft_op_channels(x, n[2] / 2, n[2]));

  return graft_op_repeat_heads(sum, n[2] / 2, 3);
}

static GraftTensor *
modulate(Builder *builder, const int *n)
{
  GraftTensor *x = TRAINED(3, n[0], n[1]);
  GraftTensor *h = graft_op_modulate(x, (GraftModulation){1, .shift = TRAINED(3, n[1])});

  h = graft_op_modulate(h, (GraftModulation){1, TRAINED(3, n[1]), .shift = TRAINED(3, n[1])});
  return graft_op_modulate(h, (GraftModulation){0, TRAINED(3, n[0], n[1]), .addend = x});
}

static GraftTensor *
concat(Builder *builder, const int *n)
{
  return graft_op_concat(TRAINED(2, n[0], n[1]), TRAINED(2, n[0], n[2]));
}

static GraftTensor *
project(Builder *builder, GraftTensor *x, gint64 width, GraftTensor *addend)
{
  return graft_op_linear(x, TRAINED(width, graft_channels(x)),
                         (GraftEpilogue){.addend = addend, .scale = 1 / (float) graft_channels(x)});
}

/* Two streams, each with one matmul for q, k and v and another onto its v, meet in attention. As
 * in a last block, only the second goes on. Nearly every tensor here is a part of another. */
static GraftTensor *
streams(Builder *builder, const int *n)
{
  gint64 width = (gint64) n[2] * n[3];
  GraftTensor *x[2], *qkv[2][3], *both[3];

  graft_graph_begin_block(builder->graph);
  for (int s = 0; s < 2; s++) {
    x[s] = graft_op_activate(TRAINED(n[4], n[s], width), GRAFT_SILU);

    GraftTensor *all = project(builder, x[s], 3 * width, NULL);
    for (int i = 0; i < 3; i++)
      qkv[s][i] = graft_op_channels(all, i * width, width);
    qkv[s][1] = graft_op_rms_norm(qkv[s][1], FROZEN(n[3]), 1);
    qkv[s][2] = project(builder, x[s], width, qkv[s][2]);
  }
  for (int i = 0; i < 3; i++)
    both[i] = graft_op_join(qkv[0][i], qkv[1][i]);

  GraftTensor *h = graft_op_attention(both[0], both[1], both[2], n[2], (GraftAttentionMask){0});
  GraftTensor *residual = graft_op_join(x[0], x[1]),
              *wide = project(builder, residual, 3 * width, NULL);

  h = graft_op_concat(graft_op_attention(h, both[1], h, n[2], (GraftAttentionMask){0}),
                      graft_op_gate(graft_op_channels(wide, width, 2 * width), GRAFT_SILU, 0));
  h = project(builder, h, width, graft_op_add(residual, graft_op_channels(wide, 0, width)));
  graft_graph_end_block(builder->graph);
  return graft_op_activate(graft_op_tokens(h, n[0], x[1]->shape), GRAFT_SILU);
}

/* Joined tokens meet all that tells their samples apart: a fused scale, a trained one, and
 * attention, whose keys are joined the other way round. One shift serves all samples. */
static GraftTensor *
seam(Builder *builder, const int *n)
{
  gint64 batch = n[5], width = (gint64) n[2] * n[3];
  GraftTensor *a = TRAINED(batch, n[0], width), *b = TRAINED(batch, n[1], width);
  GraftTensor *scale =
    graft_op_cast(numbers(builder, "scale", GRAFT_SHAPE(batch, width), 0, 0.3F), a->type);
  GraftTensor *x = graft_op_join(a, b), *keys = graft_op_join(b, a);
  GraftTensor *h = graft_op_modulate(graft_op_layer_norm(x, NULL, NULL, 1e-3F),
                                     (GraftModulation){1, .scale = scale});

  h = graft_op_attention(h, keys, graft_op_activate(keys, GRAFT_SILU), n[2],
                         random_mask(builder, n[4], batch, n[0] + n[1], n[0] + n[1]));
  h = graft_op_modulate(h, (GraftModulation){0, TRAINED(batch, width), TRAINED(1, width), x});

  GraftTensor *after = graft_op_tokens(h, n[0], b->shape);
  return graft_op_join(after, graft_op_tokens(h, 0, a->shape));
}

static GraftTensor *
frozen_stack(Builder *builder, GraftShape shape)
{
  GraftShape all = shape;

  all.dims[0] *= GRAFT_MAX_PIECES;

  /* The pieces lie in the opposite order. */
  GraftTensor *stack = frozen(builder, all);
  gsize each = graft_bytes(stack) / GRAFT_MAX_PIECES;

  stack->pieces = GRAFT_MAX_PIECES;
  stack->more[1] = (GraftStoredPiece){stack->stored, stack->type, 1};
  stack->more[0] = (GraftStoredPiece){(const char *) stack->stored + each, stack->type, 1};
  stack->stored = (const char *) stack->stored + 2 * each;
  return stack;
}

static GraftTensor *
stack(Builder *builder, const int *n)
{
  GraftTensor *x = graft_op_activate(TRAINED(2, n[0], n[1]), GRAFT_SILU);
  GraftTensor *weight = frozen_stack(builder, GRAFT_SHAPE(n[2], n[1]));
  GraftTensor *y = graft_op_linear(
    x, weight,
    (GraftEpilogue){frozen_stack(builder, GRAFT_SHAPE(n[2])), TRAINED(2, n[0], 3L * n[2]), 0.5F});

  return graft_op_concat(y, x);
}

/* An image that goes down a level, and is joined by what comes back up. */
static GraftTensor *
skip(Builder *builder, const int *n)
{
  GraftShape window = GRAFT_SHAPE(n[2], n[2], 3, 3);
  GraftEpilogue small = {.scale = 0.1F};
  GraftTensor *x = graft_op_conv(TRAINED(2, n[0], n[1], n[2]), frozen(builder, window),
                                 (GraftConvGeometry){1, 1, 1}, small);
  GraftTensor *h = graft_op_group_norm(x, FROZEN(n[2]), FROZEN(n[2]), 2, 1e-3F, GRAFT_SILU);
  GraftTensor *below =
    graft_op_conv(x, frozen(builder, window), (GraftConvGeometry){2, 1, 1}, small);

  small.addend = x;
  h = graft_op_conv(graft_op_add(h, graft_op_upsample(below, n[0], n[1])), frozen(builder, window),
                    (GraftConvGeometry){1, 1, 1}, small);
  return project(builder, graft_op_concat(h, x), n[2], NULL);
}

static GraftTensor *
upsample(Builder *builder, const int *n)
{
  return graft_op_upsample(TRAINED(2, (n[0] + 1) / 2, (n[1] + 1) / 2, n[2]), n[0], n[1]);
}

static GraftTensor *
embed(Builder *builder, const int *n)
{
  GraftTensor *ids = integers(builder, "ids", GRAFT_SHAPE(2, n[0]), 10);
  return graft_op_add(graft_op_embed(ids, FROZEN(10, n[1]), FROZEN(n[0] + 1, n[1])),
                      TRAINED(2, n[0], n[1]));
}

static GraftTensor *
fixed(Builder *builder, const char *port, GraftShape shape)
{
  return graft_op_cast(numbers(builder, port, shape, 0, 1), builder->graph->precision);
}

/* Every other row of a table, from the last to the first. The rest are zeros. */
static GraftTensor *
index_copy(Builder *builder, const int *n)
{
  GraftTensor *indices = integers(builder, "indices", GRAFT_SHAPE(1, n[0]), 1);
  gint32 *values = builder->check->values->pdata[indices->id];

  for (int i = 0; i < n[0]; i++)
    values[i] = 2 * (n[0] - i) - 1;

  GraftTensor *table = graft_op_index_copy(GRAFT_ALIGNMENT, 2L * n[0], indices,
                                           fixed(builder, "x", GRAFT_SHAPE(1, n[0], n[1])));
  return graft_op_add(table, trained(builder, table->shape));
}

static GraftTensor *
delta_rule(Builder *builder, const int *n)
{
  gint64 tokens = n[0], heads = 2L * n[1];
  GraftDeltaRule rule = {.key_heads = n[1]};

  rule.q = fixed(builder, "q", GRAFT_SHAPE(2, tokens, (gint64) n[1] * n[2]));
  rule.k = fixed(builder, "k", rule.q->shape);
  rule.v = fixed(builder, "v", GRAFT_SHAPE(2, tokens, heads * n[3]));
  rule.a = fixed(builder, "a", GRAFT_SHAPE(2, tokens, heads));
  rule.b = fixed(builder, "b", rule.a->shape);
  rule.dt_bias = numbers(builder, "dt_bias", GRAFT_SHAPE(1, heads), 0, 1);
  rule.a_log = numbers(builder, "a_log", GRAFT_SHAPE(1, heads), -2, 1);

  GraftTensor *y = graft_op_delta_rule(rule);
  return graft_op_gated(y, trained(builder, y->shape), GRAFT_IDENTITY);
}

static GraftTensor *
sinusoid(Builder *builder, const int *n)
{
  GraftTensor *times = numbers(builder, "times", GRAFT_SHAPE(3), 20, 10);
  return graft_op_add(graft_op_sinusoid(times, n[0]), TRAINED(3, n[0]));
}

static GraftTensor *
dropout(Builder *builder, const int *n)
{
  GraftTensor *x = TRAINED(2, n[0], n[1]),
              *key = integers(builder, "key", GRAFT_SHAPE(2), G_MAXINT);
  GraftTensor *some = graft_op_dropout(x, key, 3, 0.3F);

  return graft_op_add(some, graft_op_dropout(x, key, 4, 0.5F));
}

static GraftTensor *
kronecker(Builder *builder, const int *n)
{
  GraftTensor *x = TRAINED(2, n[0], (gint64) n[1] * n[2]);
  GraftTensor *h = graft_op_linear_parts(x, TRAINED(n[3], n[2]), (GraftEpilogue){.scale = 0.5F});

  h = graft_op_transpose(h, (GraftMatrices){n[1], n[3], 1}, h->shape);
  return graft_op_transpose(h, (GraftMatrices){n[0], n[3], n[1]}, h->shape);
}

static GraftTensor *
magnitudes(Builder *builder, const int *n)
{
  GraftShape narrow = GRAFT_SHAPE(n[1], n[3]);
  GraftTensor *a = graft_op_cast(numbers(builder, "a", narrow, 1, 0.3F), builder->graph->precision),
              *b = graft_op_cast(numbers(builder, "b", narrow, 1, 0.3F), builder->graph->precision);
  GraftTensor *inverses = graft_op_inverse_norms(FROZEN(n[1], n[2], 3, 3), a, b, 4);
  GraftTensor *gains = graft_op_multiply_rows(master(builder, inverses->shape), inverses);
  GraftTensor *bias = graft_op_fp32_row(FROZEN(n[1]));

  return graft_op_modulate(TRAINED(2, n[0], n[1]), (GraftModulation){0, gains, .shift = bias});
}

/* A stack of matrices, then a small one with short rows, and a large one with long rows. */
static GraftTensor *
optimized_layers(Builder *builder, const int *n)
{
  GraftTensor *h = TRAINED(2, 3, 5);

  h = graft_op_linear(h, TRAINED(n[1], 5), (GraftEpilogue){.scale = 0.3F});
  return graft_op_linear(h, TRAINED(n[0], n[1]), (GraftEpilogue){.scale = 0.1F});
}

/* Each with the meaning of its sizes. */
const GraftOpRecorder graft_layer_recorders[] = {
  /* queries, keys, heads, head size, GraftOpCheckMask, batch, whether one value is huge */
  {"attention", attention},
  {"int8-attention", int8_attention}, /* the same */
  {"group-norm", group_norm},         /* tokens, channels, groups, activation */
  {"layer-norm", layer_norm},         /* tokens, channels */
  {"activate", activate},             /* tokens, channels, activation, spread */
  {"gate", gate},                     /* the same, and the half that is activated */
  {"gated", gated},                   /* tokens, channels, activation */
  {"rms-norm", rms_norm},             /* tokens, heads, head size */
  {"fused-norm", fused_norm},         /* the same, and the segments that are modulated apart */
  {"rotate", rotate},                 /* tokens, heads, head size, whether by halves */
  {"patch", patch},                   /* rows, columns, channels, whether pixels come first */
  {"slice", slice},                   /* tokens, more tokens, channels */
  {"modulate", modulate},             /* tokens, channels */
  {"concat", concat},                 /* tokens, channels, more channels */
  {"streams", streams},               /* tokens, more tokens, heads, head size, batch */
  {"seam", seam},             /* tokens, more tokens, heads, head size, GraftOpCheckMask, batch */
  {"stack", stack},           /* tokens, in, the out of each of three pieces */
  {"skip", skip},             /* rows, columns, channels */
  {"upsample", upsample},     /* rows, columns, channels */
  {"embed", embed},           /* tokens, channels */
  {"index-copy", index_copy}, /* rows, channels */
  {"delta-rule", delta_rule}, /* tokens, the keys' heads, their size, the size of the values' */
  {"sinusoid", sinusoid},     /* channels */
  {"dropout", dropout},       /* tokens, channels */
  {"kronecker", kronecker},   /* tokens, parts, channels of each, what those become */
  {"magnitudes", magnitudes}, /* tokens, channels, the weight's in, rank */
  {"optimizer", optimized_layers}, /* out, in, its GraftOptimizerKind */
  {0},
};
