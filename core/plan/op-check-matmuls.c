/* The checks of matmuls and convolutions, with every kind of weight. */
#include "graph/int8-rows.h"
#include "plan/op-check-builder.h"

#include <math.h>

static GraftTensor *
linear(Builder *builder, const int *n)
{
  GraftTensor *weight = n[3] ? TRAINED(n[2], n[1]) : FROZEN(n[2], n[1]);
  GraftTensor *bias = n[3] ? master(builder, GRAFT_SHAPE(n[2])) : FROZEN(n[2]);

  return graft_op_linear(TRAINED(2, n[0], n[1]), weight,
                         (GraftEpilogue){bias, TRAINED(2, n[0], n[2]), 0.75F});
}

/* One row times a frozen weight. */
static GraftTensor *
matvec(Builder *builder, const int *n)
{
  GraftTensor *weight = FROZEN(n[1], n[0]), *bias = FROZEN(n[1]), *addend = TRAINED(1, 1, n[1]);

  builder->graph->is_decoding = TRUE;
  return graft_op_linear(TRAINED(1, 1, n[0]), weight, (GraftEpilogue){bias, addend, 0.75F});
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

/* Each with the meaning of its sizes. */
const GraftOpRecorder graft_matmul_recorders[] = {
  {"linear", linear},           /* tokens, in, out, whether the weight and the bias are trained */
  {"matvec", matvec},           /* in, out */
  {"lora", lora},               /* tokens, in, out, rank */
  {"conv", conv},               /* rows, columns, in, out, stride, padding, whether it is trained */
  {"int8", int8_linear},        /* tokens, in, out */
  {"lora-linear", lora_linear}, /* tokens, in, the out of each LoRA, rank, LoRAs, whether in int8 */
  {"frozen-mlp", frozen_mlp},   /* tokens, channels, hidden channels, activation, whether in int8 */
  {"unpacking", unpacking},     /* tokens, channels, layers */
  {"packed", packed},           /* tokens, channels, whether in int8 */
  {"stored-rows", stored_rows}, /* tokens, in, out */
  {0},
};
