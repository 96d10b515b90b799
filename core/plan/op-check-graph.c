#include "plan/op-check-graph.h"

#include "base/random.h"
#include "graph/int8-rows.h"
#include "graph/ops.h"
#include "graph/update.h"

#include <math.h>

#define QUICK_PERIOD 100003 /* a prime, so that no two rows are alike */

typedef struct {
  GraftOpCheck *check;
  GraftGraph *graph;
  GraftDataType storage;
  guint64 seed;
} Builder;

static void *
give_values(Builder *builder, const GraftTensor *tensor, gsize size)
{
  GPtrArray *values = builder->check->values;

  g_ptr_array_set_size(values, (int) MAX(values->len, tensor->id + 1));
  return values->pdata[tensor->id] = g_malloc0(size);
}

static float *
give_normals(Builder *builder, const GraftTensor *tensor, float mean, float deviation)
{
  gint64 count = graft_elements(tensor);
  gint64 period = builder->seed == GRAFT_QUICK_SEED ? MIN(count, QUICK_PERIOD) : count;
  float *values = give_values(builder, tensor, count * sizeof(float));

  graft_random_normals(graft_random(builder->seed, GRAFT_RANDOM_OP_CHECK, 0, tensor->id), values,
                       period);
  for (gint64 i = 0; i < count; i++)
    values[i] = i < period ? mean + deviation * values[i] : values[i - period];
  return values;
}

static GraftTensor *
add_parameter(Builder *builder, GraftTensor *tensor)
{
  give_normals(builder, tensor, 0.3F, 1);
  builder->check->n_parameters += graft_round_up(graft_elements(tensor), GRAFT_ALIGNMENT);
  return tensor;
}

static GraftTensor *
trained(Builder *builder, GraftShape shape)
{
  return add_parameter(builder,
                       graft_graph_trained(builder->graph, builder->check->n_parameters, shape));
}

static GraftTensor *
master(Builder *builder, GraftShape shape)
{
  return add_parameter(builder,
                       graft_graph_master(builder->graph, builder->check->n_parameters, shape));
}

/* Every other one lies at an odd address, and has nothing after it to be read by mistake. */
static GraftTensor *
frozen(Builder *builder, GraftShape shape)
{
  GraftTensor *tensor = graft_graph_frozen(builder->graph, builder->storage, shape, NULL);
  gsize skew = (builder->seed + tensor->id) % 2;
  g_autofree float *values = give_normals(builder, tensor, 0, 0.5F);
  char *stored = (char *) give_values(builder, tensor, skew + graft_bytes(tensor)) + skew;

  graft_type_narrow(tensor->type, values, stored, graft_elements(tensor));
  tensor->stored = tensor->identity = stored;
  return tensor;
}

static GraftTensor *
numbers(Builder *builder, const char *port, GraftShape shape, float mean, float deviation)
{
  GraftTensor *tensor = graft_graph_input(builder->graph, port, GRAFT_F32, shape);

  give_normals(builder, tensor, mean, deviation);
  return tensor;
}

static GraftTensor *
integers(Builder *builder, const char *port, GraftShape shape, guint limit)
{
  GraftTensor *tensor = graft_graph_input(builder->graph, port, GRAFT_I32, shape);
  gint32 *values = give_values(builder, tensor, graft_bytes(tensor));

  for (gint64 i = 0; i < graft_elements(tensor); i++)
    values[i] = graft_random_below(
      graft_random(builder->seed, GRAFT_RANDOM_OP_CHECK, 0, tensor->id), i, limit);
  return tensor;
}

static void
add_output(Builder *builder, GraftTensor *tensor, const char *port)
{
  tensor = graft_op_cast(tensor, GRAFT_F32);
  graft_graph_output(tensor, port);
  give_values(builder, tensor, graft_bytes(tensor));
}

#define TRAINED(...) trained(builder, GRAFT_SHAPE(__VA_ARGS__))
#define FROZEN(...) frozen(builder, GRAFT_SHAPE(__VA_ARGS__))

static GraftTensor *
linear(Builder *builder, const int *n)
{
  GraftTensor *weight = n[3] ? TRAINED(n[2], n[1]) : FROZEN(n[2], n[1]);
  GraftTensor *bias = n[3] ? master(builder, GRAFT_SHAPE(n[2])) : FROZEN(n[2]);

  return graft_op_linear(TRAINED(2, n[0], n[1]), weight,
                         (GraftEpilogue){bias, TRAINED(2, n[0], n[2]), 0.75F});
}

static GraftTensor *
lora(Builder *builder, const int *n)
{
  GraftTensor *h = graft_op_linear(TRAINED(2, n[0], n[1]), TRAINED(n[3], n[1]),
                                   (GraftEpilogue){.scale = 1 / (float) n[1]});
  return graft_op_linear(h, TRAINED(n[2], n[3]),
                         (GraftEpilogue){.addend = TRAINED(2, n[0], n[2]), .scale = 1});
}

static GraftTensor *
int8_linear(Builder *builder, const int *n)
{
  builder->graph->int8 = TRUE;
  graft_graph_begin_block(builder->graph);

  GraftTensor *y = linear(builder, n);
  graft_graph_end_block(builder->graph);
  return y;
}

static GraftTensor *
add_loras_apart(GraftTensor *x, GraftTensor *all, const GraftLowRank *loras, int count)
{
  gint64 width = graft_channels(all) / count;
  GraftTensor *joined = NULL;

  for (int i = 0; i < count; i++) {
    GraftTensor *h = graft_op_linear(x, loras[i].a, (GraftEpilogue){.scale = 1});
    GraftTensor *y = graft_op_linear(
      h, loras[i].b,
      (GraftEpilogue){.addend = graft_op_channels(all, i * width, width), .scale = loras[i].scale});

    joined = i == 0 ? y : graft_op_concat(joined, y);
  }
  return joined;
}

/* After a norm, which in int8 quantises for it. */
static GraftTensor *
lora_linear(Builder *builder, const int *n)
{
  GraftGraph *graph = builder->graph;
  gint64 out = (gint64) n[2] * n[4];
  GraftLowRank loras[GRAFT_MAX_PIECES] = {0};
  GraftTensor *x = TRAINED(2, n[0], n[1]), *weight = FROZEN(out, n[1]), *bias = FROZEN(out);
  GraftEpilogue epilogue = {bias, TRAINED(2, n[0], out), 2 / sqrtf((float) n[1])};

  for (int i = 0; i < n[4]; i++) {
    loras[i].a = TRAINED(n[3], n[1]);
    loras[i].b = TRAINED(n[2], n[3]);
    loras[i].scale = 1 / sqrtf((float) (n[1] * n[3]));
  }

  guint end = graph->tensors->len + 8 * GRAFT_MAX_PIECES;
  graph->int8 = n[5];
  graft_graph_begin_block(graph);
  x = graft_op_layer_norm(x, NULL, NULL, 1e-3F);

  GraftTensor *y = graft_op_lora_linear(x, weight, epilogue, loras, n[4]);
  if (y == NULL)
    y = add_loras_apart(x, graft_op_linear(x, weight, epilogue), loras, n[4]);
  graft_graph_end_block(graph);

  /* Later tensors get their values by their ids, which must not depend on the back end. */
  while (graph->tensors->len < end)
    graft_graph_result(graph, GRAFT_F32, GRAFT_SHAPE(1));
  return y;
}

/* No gradient passes the activation, so a matmul may apply it. In int8, it quantises instead. */
static GraftTensor *
frozen_mlp(Builder *builder, const int *n)
{
  GraftGraph *graph = builder->graph;
  GraftTensor *x =
    graft_op_cast(numbers(builder, "x", GRAFT_SHAPE(2, n[0], n[1]), 0, 1), graph->precision);
  GraftTensor *up = FROZEN(n[2], n[1]), *bias = FROZEN(n[2]), *down = FROZEN(n[1], n[2]);

  graph->int8 = n[4];
  graft_graph_begin_block(graph);
  x = graft_op_activate(
    graft_op_linear(x, up, (GraftEpilogue){bias, NULL, 2 / sqrtf((float) n[1])}), n[3]);
  x = graft_op_linear(x, down,
                      (GraftEpilogue){NULL, TRAINED(2, n[0], n[1]), 2 / sqrtf((float) n[2])});
  graft_graph_end_block(graph);
  return x;
}

/* Weights in fp8, each of which a GPU unpacks on another stream while the matmul before it runs. */
static GraftTensor *
unpacking(Builder *builder, const int *n)
{
  GraftTensor *x = TRAINED(2, n[0], n[1]);

  for (int layer = 0; layer < n[2]; layer++) {
    GraftTensor *weight =
      graft_graph_frozen(builder->graph, GRAFT_E4M3, GRAFT_SHAPE(n[1], n[1]), NULL);
    guint8 *bytes = give_values(builder, weight, graft_bytes(weight));
    GraftRandom rng = graft_random(builder->seed, GRAFT_RANDOM_OP_CHECK, 0, weight->id);

    for (gsize i = 0; i < graft_bytes(weight); i++)
      bytes[i] = graft_random_below(rng, i, 256) & 0xb7; /* which keeps it below 1 */
    weight->stored = weight->identity = bytes;
    x = graft_op_linear(x, weight, (GraftEpilogue){.scale = 0.5F});
  }
  return x;
}

/* Scales lie elsewhere in each type, so random bytes are drawn until their values are about 1. */
static void
draw_block(GRand *rng, GraftDataType type, guint8 *block)
{
  gint64 count = graft_type_block(type);
  float values[GRAFT_LARGEST_BLOCK], largest = 0;

  while (largest < 0.25F || largest > 2) {
    for (gsize i = 0; i < graft_type_size(type); i++)
      block[i] = (guint8) g_rand_int(rng);
    graft_type_widen(type, block, values, count);
    largest = graft_largest_magnitude(values, count);
  }
}

static GraftTensor *
frozen_packed(Builder *builder, GraftDataType type, GraftShape shape)
{
  GraftTensor *weight = graft_graph_frozen(builder->graph, type, shape, NULL);
  guint8 *stored = give_values(builder, weight, graft_bytes(weight));
  g_autoptr(GRand) rng = g_rand_new_with_seed((guint32) builder->seed + type);

  for (gsize at = 0; at < graft_bytes(weight); at += graft_type_size(type))
    draw_block(rng, type, stored + at);
  weight->scale = graft_type_is_fp8(type) ? 0.75F : 1;
  weight->stored = weight->identity = stored;
  return weight;
}

/* One matmul for each packed type. Their gradients would decode the weights in the same way. */
static GraftTensor *
packed(Builder *builder, const int *n)
{
  GraftGraph *graph = builder->graph;
  GraftShape shape = GRAFT_SHAPE(2, n[0], n[1]);
  GraftTensor *x = graft_op_cast(numbers(builder, "x", shape, 0, 1), graph->precision), *sum = NULL;

  graph->int8 = n[2];
  graft_graph_begin_block(graph);
  for (GraftDataType type = GRAFT_E4M3; type < GRAFT_INT8_ROWS; type++)
    sum = graft_op_linear(x, frozen_packed(builder, type, GRAFT_SHAPE(n[1], n[1])),
                          (GraftEpilogue){.addend = sum, .scale = 1 / sqrtf((float) n[1])});
  graft_graph_end_block(graph);
  return graft_op_add(sum, trained(builder, shape));
}

static GraftTensor *
frozen_rows(Builder *builder, gint64 rows, gint64 columns)
{
  GraftTensor *weight =
    graft_graph_frozen(builder->graph, GRAFT_INT8_ROWS, GRAFT_SHAPE(rows, columns), NULL);
  g_autofree float *values = give_normals(builder, weight, 0, 0.5F),
                   *row = g_new(float, graft_int8_depth(columns));
  guint8 *stored = give_values(builder, weight, graft_bytes(weight));

  for (gint64 i = 0; i < rows; i++) {
    memcpy(row, values + i * columns, columns * sizeof(float));
    graft_int8_encode_row(row, columns, NULL, stored + i * graft_int8_pitch(columns));
  }
  weight->stored = weight->identity = stored;
  return weight;
}

/* A layer takes its weight's stored codes as they are, and its modulation takes their values. */
static GraftTensor *
stored_rows(Builder *builder, const int *n)
{
  GraftTensor *x = TRAINED(2, n[0], n[1]), *vectors = TRAINED(2, n[1]);
  GraftEpilogue epilogue = {.scale = 2 / sqrtf((float) n[1])};

  builder->graph->int8 = TRUE;
  graft_graph_begin_block(builder->graph);
  vectors = graft_op_linear(vectors, frozen_rows(builder, n[2], n[1]), epilogue);
  x = graft_op_linear(x, frozen_rows(builder, n[2], n[1]), epilogue);
  x = graft_op_modulate(x, (GraftModulation){1, .shift = vectors});
  graft_graph_end_block(builder->graph);
  return x;
}

static GraftTensor *
conv(Builder *builder, const int *n)
{
  GraftShape shape = GRAFT_SHAPE(n[3], n[2], 3, 3);
  GraftTensor *x = TRAINED(2, n[0], n[1], n[2]),
              *weight = n[6] ? trained(builder, shape) : frozen(builder, shape);
  GraftConvGeometry geometry = {n[4], n[5], 1};
  GraftTensor *once = graft_op_conv(x, weight, geometry, (GraftEpilogue){.scale = 0.25F});

  return graft_op_conv(x, weight, geometry, (GraftEpilogue){FROZEN(n[3]), once, 0.125F});
}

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
static const struct {
  const char *kind;
  GraftTensor *(*record)(Builder *builder, const int *n);
} recorders[] = {
  {"linear", linear}, /* tokens, in, out, whether the weight and the bias are trained */
  {"lora", lora},     /* tokens, in, out, rank */
  {"conv", conv},     /* rows, columns, in, out, stride, padding, whether it is trained */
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
  {"seam", seam},               /* tokens, more tokens, heads, head size, GraftOpCheckMask, batch */
  {"stack", stack},             /* tokens, in, the out of each of three pieces */
  {"skip", skip},               /* rows, columns, channels */
  {"upsample", upsample},       /* rows, columns, channels */
  {"embed", embed},             /* tokens, channels */
  {"delta-rule", delta_rule},   /* tokens, the keys' heads, their size, the size of the values' */
  {"sinusoid", sinusoid},       /* channels */
  {"dropout", dropout},         /* tokens, channels */
  {"kronecker", kronecker},     /* tokens, parts, channels of each, what those become */
  {"magnitudes", magnitudes},   /* tokens, channels, the weight's in, rank */
  {"int8", int8_linear},        /* tokens, in, out */
  {"lora-linear", lora_linear}, /* tokens, in, the out of each LoRA, rank, LoRAs, whether in int8 */
  {"frozen-mlp", frozen_mlp},   /* tokens, channels, hidden channels, activation, whether in int8 */
  {"unpacking", unpacking},     /* tokens, channels, layers */
  {"packed", packed},           /* tokens, channels, whether in int8 */
  {"stored-rows", stored_rows}, /* tokens, in, out */
  {"optimizer", optimized_layers}, /* out, in, its GraftOptimizerKind */
};

#define OPTIMIZER_CASE(id, kernel, name, ...) {name, "optimizer", {64, 64, GRAFT_OPTIMIZER_##id}},

const GraftOpCheckCase graft_basic_op_checks[] = {
  {"linear", "linear", {9, 24, 40, TRUE}},
  {"convolution", "conv", {7, 5, 16, 8, 1, 1, FALSE}},
  {"trained convolution", "conv", {6, 7, 8, 8, 2, 1, TRUE}},
  {"attention", "attention", {19, 37, 2, 8, GRAFT_CHECK_RANGES | GRAFT_CHECK_MASK, 2}},
  {"joined tokens", "seam", {5, 14, 2, 8, GRAFT_CHECK_MASK, 2}},
  {"group norm", "group-norm", {70, 40, 4, GRAFT_SILU}},
  {"layer norm", "layer-norm", {5, 264}},
  {"gate", "gate", {9, 24, GRAFT_GELU, 1}},
  {"gated activation", "gated", {9, 24, GRAFT_TANH_GELU}},
  {"rotary positions", "rotate", {9, 2, 16, FALSE}},
  {"rotary positions by halves", "rotate", {9, 2, 16, TRUE}},
  {"patches", "patch", {4, 6, 8, TRUE}},
  {"fused norm", "fused-norm", {3, 2, 16}},
  {"modulation", "modulate", {11, 16}},
  {"upsampling", "upsample", {5, 6, 8}},
  {"embedding", "embed", {7, 16}},
  {"sinusoid", "sinusoid", {32}},
  {"gated delta rule", "delta-rule", {3, 1, 40, 2}},
  {"dropout", "dropout", {5, 16}},
  {"Kronecker product", "kronecker", {3, 2, 8, 4}},
  {"magnitudes", "magnitudes", {5, 8, 8, 8}},
  {"quantised weights", "packed", {2, 32}},
  GRAFT_OPTIMIZERS(OPTIMIZER_CASE){0},
};

static void
give_bytes(Builder *builder, const GraftTensor *input, const void *bytes)
{
  if (input != NULL)
    memcpy(give_values(builder, input, graft_bytes(input)), bytes, graft_bytes(input));
}

/* Every setting is large enough to show, and epsilon keeps the update smooth in the gradient. The
 * state shows in the later updates. */
static void
record_updates(Builder *builder, GraftOptimizerKind kind)
{
  static const GraftUpdateSettings settings = {GRAFT_ALIGNMENT,
                                               {0.3F, 0.4F},
                                               {0.2F, 0.2F},
                                               0.01F,
                                               0.3F,
                                               0.1F,
                                               0.5F,
                                               0.4F,
                                               0.2F,
                                               0.25F,
                                               0.6F,
                                               {0.5F, 9, 0.9F, TRUE, TRUE, TRUE}};
  g_autoptr(GraftOptimizerLayout) layout =
    graft_optimizer_layout_new(kind, TRUE, builder->check->n_parameters);
  GraftUpdateResults results = {0};

  for (guint id = 0; id < builder->graph->tensors->len; id++) {
    const GraftTensor *tensor = builder->graph->tensors->pdata[id];

    if (tensor->role == GRAFT_ROLE_PARAMETER && tensor->needs_gradient)
      graft_optimizer_layout_add(layout, tensor->offset, tensor->shape);
  }

  GraftUpdateInputs inputs = graft_update_inputs(builder->graph, layout);
  give_bytes(builder, inputs.settings, &settings);
  give_bytes(builder, inputs.tensors, layout->tensors->data);
  give_bytes(builder, inputs.levels, layout->levels);
  for (int i = 0; i < 3; i++)
    results = graft_op_update(inputs, layout);
  add_output(builder, results.norm, "norm");
  if (results.estimate != NULL)
    add_output(builder, results.estimate, "estimate");
}

static void
record_step(Builder *builder, const GraftOpCheckCase *test)
{
  GraftTensor *y = NULL;

  for (gsize i = 0; i < G_N_ELEMENTS(recorders); i++)
    if (g_str_equal(recorders[i].kind, test->kind))
      y = recorders[i].record(builder, test->sizes);
  g_assert(y != NULL);

  GraftShape each = GRAFT_SHAPE(graft_batch(y));
  GraftTensor *target = numbers(builder, "target", y->shape, 0.3F, 1);
  GraftTensor *losses = graft_op_loss(y, target, numbers(builder, "weights", each, 1, 0.2F));

  /* Like a loss scale, the shares keep the gradients within the range of fp16. */
  float share = (float) graft_elements(y) / 64;

  add_output(builder, y, "y");
  add_output(builder, losses, "losses");
  graft_graph_simplify(builder->graph);
  graft_graph_derive(losses, numbers(builder, "shares", each, share, share / 5));
  if (g_str_equal(test->kind, "optimizer"))
    record_updates(builder, test->sizes[2]);
  graft_graph_fuse_epilogues(builder->graph);
  graft_graph_share_masks(builder->graph);
  g_ptr_array_set_size(builder->check->values, (int) builder->graph->tensors->len);
}

gint64
graft_op_check_record(GraftOpCheck *check, const GraftOpCheckCase *test, GraftGraph *graph,
                      GraftDataType storage, guint64 seed, gint64 n_parameters)
{
  Builder builder = {check, graph, storage, seed};

  check->values = g_ptr_array_new_with_free_func(g_free);
  graft_op_round_masters(graph, n_parameters);
  record_step(&builder, test);
  return check->n_parameters;
}
