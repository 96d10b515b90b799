/* The cases that every operation is tested on, and each forward operation as its definition has it,
 * one element of the result at a time. */
#include "support.h"

#include "base/random.h"
#include "graph/dropout.h"
#include "graph/operands.h"
#include "graph/optimizers.h"

#include <math.h>

#define EVERY_RULE (GRAFT_CHECK_CAUSAL | GRAFT_CHECK_RANGES | GRAFT_CHECK_MASK)
#define OPTIMIZER_CASE(id, kernel, name, ...) \
  {"optimizer/" name, "optimizer", {67, 77, GRAFT_OPTIMIZER_##id}},

const GraftOpCheckCase test_cases[] = {
  {"linear/small", "linear", {3, 5, 7, 0}},
  {"linear/panels", "linear", {5, 530, 521, 0}},
  {"linear/many-panels", "linear", {50, 129, 1541, 0}},
  {"linear/tall", "linear", {301, 45, 33, 0}},
  {"linear/whole-packs", "linear", {33, 40, 24, 0}},
  {"linear/trained-weight", "linear", {150, 70, 37, 1}},
  {"linear/one-row", "matvec", {531, 263}},
  {"linear/one-short-row", "matvec", {3, 2}},
  {"linear/stacked", "stack", {5, 24, 16}},
  {"linear/stacked-ragged", "stack", {3, 7, 521}},
  {"conv/one-pixel", "conv", {1, 1, 3, 2, 1, 1, 0}},
  {"conv/ragged-tiles", "conv", {7, 10, 5, 19, 1, 1, 0}},
  {"conv/many-channels", "conv", {5, 4, 70, 83, 1, 1, 0}},
  {"conv/many-tiles", "conv", {37, 34, 3, 4, 1, 1, 0}},
  {"conv/whole-packs", "conv", {9, 7, 24, 16, 1, 1, 0}},
  {"conv/trained-weight", "conv", {9, 11, 35, 4, 1, 1, 1}},
  {"conv/trained-whole-packs", "conv", {9, 7, 16, 8, 1, 1, 1}},
  {"conv/halving", "conv", {19, 16, 37, 9, 2, 1, 0}},
  {"conv/halving-whole-packs", "conv", {9, 12, 8, 24, 2, 0, 0}},
  {"conv/halving-padded-after", "conv", {8, 7, 6, 5, 2, 0, 0}},
  {"conv/halving-trained-weight", "conv", {6, 7, 6, 5, 2, 1, 1}},
  {"attention/one-query", "attention", {1, 5, 2, 3, 0, 2}},
  {"attention/head-8", "attention", {64, 32, 5, 8, 0, 1}},
  {"attention/head-40", "attention", {53, 77, 2, 40, 0, 2}},
  {"attention/head-64", "attention", {77, 77, 2, 64, GRAFT_CHECK_CAUSAL, 1}},
  {"attention/head-80", "attention", {65, 33, 2, 80, GRAFT_CHECK_MASK, 2}},
  {"attention/head-96", "attention", {9, 31, 1, 96, 0, 1}},
  {"attention/head-128", "attention", {70, 99, 1, 128, GRAFT_CHECK_RANGES, 2}},
  {"attention/head-160", "attention", {20, 101, 2, 160, 0, 1}},
  {"attention/head-512", "attention", {21, 21, 1, 512, 0, 1}},
  {"attention/spans", "attention", {801, 197, 1, 6, 0, 1}},
  {"attention/many-keys", "attention", {5, 531, 2, 8, GRAFT_CHECK_RANGES, 1}},
  {"attention/causal", "attention", {110, 110, 3, 7, GRAFT_CHECK_CAUSAL, 1}},
  {"attention/every-rule", "attention", {130, 130, 1, 16, EVERY_RULE, 2}},
  {"group-norm/plain", "group-norm", {5, 6, 2, GRAFT_IDENTITY}},
  {"group-norm/silu", "group-norm", {301, 50, 5, GRAFT_SILU}},
  {"group-norm/whole-packs", "group-norm", {70, 320, 32, GRAFT_SILU}},
  {"layer-norm/narrow", "layer-norm", {3, 3}},
  {"layer-norm/wide", "layer-norm", {150, 67}},
  {"layer-norm/whole-packs", "layer-norm", {9, 640}},
  {"layer-norm/several-warps", "layer-norm", {3, 1288}},
  {"layer-norm/whole-block", "layer-norm", {1, 6144}},
  {"layer-norm/beyond-registers", "layer-norm", {1, 6152}},
  {"activate/silu", "activate", {120, 37, GRAFT_SILU, 4}},
  {"activate/silu-saturated", "activate", {9, 37, GRAFT_SILU, 60}},
  {"activate/gelu", "activate", {9, 40, GRAFT_GELU, 4}},
  {"activate/quick-gelu", "activate", {9, 37, GRAFT_QUICK_GELU, 4}},
  {"gate/gelu", "gate", {120, 37, GRAFT_GELU, 3, 1}},
  {"gated/tanh-gelu", "gated", {120, 37, GRAFT_TANH_GELU}},
  {"gated/relu", "gated", {3, 8, GRAFT_RELU}},
  {"gated/tanh", "gated", {9, 24, GRAFT_TANH}},
  {"gated/sigmoid", "gated", {9, 37, GRAFT_SIGMOID}},
  {"gated/situ", "gated", {9, 37, GRAFT_SITU}},
  {"activate/soft-cap", "activate", {9, 37, GRAFT_SOFT_CAP, 10}},
  {"rms-norm/ragged", "rms-norm", {70, 3, 7}},
  {"rms-norm/head-128", "rms-norm", {5, 2, 128}},
  {"rotate/ragged", "rotate", {170, 3, 10, FALSE}},
  {"rotate/head-128", "rotate", {5, 2, 128, FALSE}},
  {"rotate/halves-ragged", "rotate", {7, 3, 24, TRUE}},
  {"rotate/halves-head-128", "rotate", {5, 2, 128, TRUE}},
  {"patch/pixels-first", "patch", {6, 10, 3, TRUE}},
  {"patch/channels-first", "patch", {40, 14, 16, FALSE}},
  {"slice/ragged", "slice", {5, 300, 22}},
  {"slice/whole-packs", "slice", {5, 4, 16}},
  {"gate/half-packs", "gate", {9, 12, GRAFT_SILU, 1}},
  {"gate/whole-packs", "gate", {9, 24, GRAFT_SILU, 1}},
  {"fused-norm/ragged", "fused-norm", {70, 3, 10, 1}},
  {"fused-norm/head-128", "fused-norm", {5, 3, 128, 1}},
  {"fused-norm/segments", "fused-norm", {6, 3, 16, 3}},
  {"modulate/ragged", "modulate", {170, 21}},
  {"modulate/whole-packs", "modulate", {9, 264}},
  {"concat/ragged", "concat", {150, 13, 22}},
  {"concat/half-packs", "concat", {9, 12, 20}},
  {"concat/whole-packs", "concat", {9, 8, 24}},
  {"parts/streams", "streams", {5, 9, 2, 8, 1}},
  {"parts/streams-in-a-batch", "streams", {3, 4, 2, 8, 2}},
  {"seam/ragged", "seam", {3, 4, 2, 5, 0, 3}},
  {"seam/one-token", "seam", {1, 9, 1, 16, GRAFT_CHECK_MASK, 2}},
  {"seam/within-tiles", "seam", {37, 70, 1, 8, EVERY_RULE, 2}},
  {"seam/between-tiles", "seam", {96, 32, 1, 8, 0, 2}},
  {"seam/head-128", "seam", {13, 22, 1, 128, GRAFT_CHECK_MASK, 2}},
  {"parts/skip", "skip", {6, 5, 16}},
  {"upsample/even", "upsample", {14, 20, 19}},
  {"upsample/odd", "upsample", {5, 7, 16}},
  {"embed", "embed", {7, 21}},
  {"index-copy/ragged", "index-copy", {5, 21}},
  {"index-copy/whole-packs", "index-copy", {1, 24}},
  {"sinusoid", "sinusoid", {22}},
  {"delta-rule/ragged", "delta-rule", {9, 2, 37, 5}},
  {"delta-rule/head-128", "delta-rule", {5, 1, 128, 128}},
  {"dropout/ragged", "dropout", {130, 37}},
  {"dropout/whole-packs", "dropout", {9, 24}},
  {"kronecker", "kronecker", {130, 5, 6, 7}},
  {"magnitudes/ragged", "magnitudes", {70, 19, 117, 3}},
  {"magnitudes/whole-packs", "magnitudes", {5, 24, 8, 16}},
  GRAFT_OPTIMIZERS(OPTIMIZER_CASE){0},
};

typedef struct {
  const GraftNode *node;
  const double *in[GRAFT_MAX_INPUTS];
  gint64 channels; /* of the result */
} Operands;

/* A row's place if one whole sample followed another. */
static gint64
in_order(const GraftTensor *tensor, gint64 row)
{
  gint64 tokens = graft_tokens(tensor), before = tensor->shape.seam.tokens, after = tokens - before;

  if (row < graft_batch(tensor) * before)
    return row / before * tokens + row % before;
  row -= graft_batch(tensor) * before;
  return row / after * tokens + before + row % after;
}

static double
activation(double x, GraftActivation kind)
{
  if (kind == GRAFT_RELU)
    return fmax(x, 0);
  if (kind == GRAFT_SIGMOID)
    return 1 / (1 + exp(-x));
  if (kind == GRAFT_SITU)
    return 4 * tanh(x / 4) / (1 + exp(-x));
  if (kind == GRAFT_SOFT_CAP)
    return 25 * tanh(x / 25);
  if (kind == GRAFT_TANH)
    return tanh(x);
  if (kind == GRAFT_TANH_GELU)
    return x * (1 + tanh(sqrt(2 / G_PI) * (x + 0.044715 * pow(x, 3)))) / 2;
  if (kind == GRAFT_GELU)
    return x * (1 + erf(x / G_SQRT2)) / 2;
  return kind == GRAFT_IDENTITY ? x : x / (1 + exp(-x * (kind == GRAFT_SILU ? 1 : 1.702)));
}

static double
epilogue(const Operands *op, double sum, double scale, gint64 i)
{
  return scale * sum + (op->in[MATMUL_ADDEND] != NULL ? op->in[MATMUL_ADDEND][i] : 0) +
         (op->in[MATMUL_BIAS] != NULL ? op->in[MATMUL_BIAS][i % op->channels] : 0);
}

static double
linear(const Operands *op, gint64 i)
{
  gint64 out = op->node->in[MATMUL_B]->shape.dims[0],
         depth = graft_elements(op->node->in[MATMUL_B]) / out;
  double sum = 0;

  for (gint64 k = 0; k < depth; k++)
    sum += op->in[MATMUL_A][i / out * depth + k] * op->in[MATMUL_B][i % out * depth + k];
  return epilogue(op, sum, op->node->params.matmul.scale, i);
}

static double
conv(const Operands *op, gint64 i)
{
  const gint64 *x = op->node->in[CONV_X]->shape.dims, *y = op->node->result->shape.dims;
  gint64 side = op->node->in[CONV_WEIGHT]->shape.dims[2], pixel = i / y[3],
         sample = pixel / (y[1] * y[2]);
  double sum = 0;

  for (gint64 tap = 0; tap < side * side; tap++) {
    gint64 row = pixel / y[2] % y[1] * op->node->params.conv.stride + tap / side -
                 op->node->params.conv.padding;
    gint64 column =
      pixel % y[2] * op->node->params.conv.stride + tap % side - op->node->params.conv.padding;

    for (gint64 c = 0; row >= 0 && row < x[1] && column >= 0 && column < x[2] && c < x[3]; c++)
      sum += op->in[CONV_X][((sample * x[1] + row) * x[2] + column) * x[3] + c] *
             op->in[CONV_WEIGHT][(i % y[3] * x[3] + c) * side * side + tap];
  }
  return epilogue(op, sum, op->node->params.conv.scale, i);
}

/* @query counts through the whole batch. */
static gboolean
sees(const Operands *op, gint64 query, gint64 key)
{
  gint64 queries = graft_tokens(op->node->in[ATTENTION_Q]),
         keys = graft_tokens(op->node->in[ATTENTION_K]);
  gint64 n = op->in[ATTENTION_RANGES] != NULL ? op->node->in[ATTENTION_RANGES]->shape.dims[2] : 0;
  gboolean in_range = n == 0;

  for (gint64 i = query * n; i < (query + 1) * n; i++)
    in_range |= op->in[ATTENTION_RANGES][2 * i] <= (double) key &&
                (double) key < op->in[ATTENTION_RANGES][2 * i + 1];
  return in_range &&
         (op->in[ATTENTION_MASK] == NULL ||
          op->in[ATTENTION_MASK][query / queries * keys + key] != 0) &&
         (!op->node->params.attention.causal || key <= query % queries);
}

/* One head of one query, which starts at element @i. */
static void
attend(const Operands *op, gint64 i, gint64 size, double *y)
{
  gint64 queries = graft_tokens(op->node->in[ATTENTION_Q]),
         keys = graft_tokens(op->node->in[ATTENTION_K]);
  gint64 query = in_order(op->node->in[ATTENTION_Q], i / op->channels);
  double total = 0;

  memset(y + i, 0, size * sizeof *y);
  for (gint64 row = 0; row < graft_rows(op->node->in[ATTENTION_K]); row++) {
    gint64 at = row * op->channels + i % op->channels,
           key = in_order(op->node->in[ATTENTION_K], row);
    double score = 0;

    if (key / keys != query / queries)
      continue;
    for (gint64 c = 0; c < size; c++)
      score += op->in[ATTENTION_Q][i + c] * op->in[ATTENTION_K][at + c];

    double weight = sees(op, query, key % keys) ? exp(score / sqrt((double) size)) : 0;
    total += weight;
    for (gint64 c = 0; c < size; c++)
      y[i + c] += weight * op->in[ATTENTION_V][at + c];
  }
  for (gint64 c = 0; total > 0 && c < size; c++)
    y[i + c] /= total;
}

/* Normalises @size channels of @rows rows together, starting at element @first. */
static void
normalise(const Operands *op, gint64 first, gint64 rows, gint64 size, double *y)
{
  double mean = 0, variance = 0, count = (double) (rows * size);

  for (gint64 k = 0; !op->node->params.norm.uncentred && k < rows * size; k++)
    mean += op->in[LAYER_NORM_X][first + k / size * op->channels + k % size] / count;
  for (gint64 k = 0; k < rows * size; k++)
    variance +=
      pow(op->in[LAYER_NORM_X][first + k / size * op->channels + k % size] - mean, 2) / count;
  for (gint64 k = 0; k < rows * size; k++) {
    gint64 i = first + k / size * op->channels + k % size;
    double unit = (op->in[LAYER_NORM_X][i] - mean) / sqrt(variance + op->node->params.norm.epsilon);

    double gain = op->in[LAYER_NORM_GAIN] != NULL
                    ? op->in[LAYER_NORM_GAIN][i % graft_elements(op->node->in[LAYER_NORM_GAIN])]
                    : 1;

    y[i] = activation(unit * gain + (op->in[LAYER_NORM_BIAS] != NULL
                                       ? op->in[LAYER_NORM_BIAS][i % op->channels]
                                       : 0),
                      op->node->params.norm.activation);
  }
}

/* Input @index has a row for each equal run of the result's rows. */
static double
shared(const Operands *op, int index, gint64 i)
{
  if (op->in[index] == NULL)
    return 0;

  gint64 run = graft_rows(op->node->result) / graft_rows(op->node->in[index]);
  gint64 row = run > 1 ? in_order(op->node->result, i / op->channels) : i / op->channels;

  return op->in[index][row / run * op->channels + i % op->channels];
}

/* What a layer norm goes on to do to the @size values from @first. */
static void
follow_norm(const Operands *op, gint64 first, gint64 size, double *y)
{
  const double *angles = op->in[LAYER_NORM_ANGLES];

  for (gint64 i = first; op->in[LAYER_NORM_SCALE] != NULL && i < first + size; i++)
    y[i] = y[i] * (op->node->params.norm.offset + shared(op, LAYER_NORM_SCALE, i)) +
           shared(op, LAYER_NORM_SHIFT, i) + shared(op, LAYER_NORM_ADDEND, i);
  for (gint64 i = first; angles != NULL && i < first + size; i += 2) {
    gint64 head = graft_channels(op->node->in[LAYER_NORM_ANGLES]);
    const double *turn = angles + i / op->channels * head + i % head;
    double real = y[i];

    y[i] = real * turn[0] - y[i + 1] * turn[1];
    y[i + 1] = real * turn[1] + y[i + 1] * turn[0];
  }
}

static double
loss(const Operands *op, gint64 sample)
{
  gint64 size =
    graft_elements(op->node->in[LOSS_PREDICTION]) / graft_batch(op->node->in[LOSS_PREDICTION]);
  double sum = 0;

  for (gint64 i = sample * size; i < (sample + 1) * size; i++)
    sum += pow(op->in[LOSS_PREDICTION][i] - op->in[LOSS_TARGET][i], 2);
  return op->in[LOSS_WEIGHTS][sample] * sum / (double) size;
}

static double
repeating(const Operands *op, int index, gint64 i)
{
  return op->in[index] != NULL ? op->in[index][i % graft_elements(op->node->in[index])] : 0;
}

static double
modulate(const Operands *op, gint64 i)
{
  return shared(op, MODULATE_ADDEND, i) + shared(op, MODULATE_SHIFT, i) +
         op->in[MODULATE_X][i] * (op->node->params.offset + shared(op, MODULATE_SCALE, i));
}

/* A channel of one half of the row that element @i comes from. */
static double
gate_half(const Operands *op, gint64 i, gint64 half)
{
  gint64 at = (2 * (i / op->channels) + half) * op->channels + i % op->channels;
  return op->in[GATE_X][at] + repeating(op, GATE_BIAS, at);
}

static double
transpose(const Operands *op, gint64 i)
{
  GraftMatrices size = op->node->params.matrices;
  gint64 entry = i / size.depth % (size.rows * size.columns);

  return op->in[TRANSPOSE_X]
               [i + (entry % size.rows * size.columns + entry / size.rows - entry) * size.depth];
}

static double
inverse_norm(const Operands *op, gint64 row)
{
  gint64 width = graft_elements(op->node->in[INVERSE_NORMS_WEIGHT]) / op->channels,
         rank = graft_channels(op->node->in[INVERSE_NORMS_A]);
  double square = 0;

  for (gint64 k = 0; k < width; k++)
    square += pow(op->in[INVERSE_NORMS_WEIGHT][row * width + k], 2);
  for (gint64 k = 0; k < rank; k++)
    square += op->in[INVERSE_NORMS_A][row * rank + k] * op->in[INVERSE_NORMS_B][row * rank + k];
  return op->node->params.numerator / sqrt(square);
}

static double
dropout(const Operands *op, gint64 i)
{
  guint64 key = (guint64) op->in[DROPOUT_KEY][1] << 32 | (guint64) op->in[DROPOUT_KEY][0];
  GraftRandom rng = {graft_splitmix(key, op->node->params.dropout.layer)};
  double share = op->node->params.dropout.share;

  return graft_random_uniform(rng, i) < share ? 0 : op->in[DROPOUT_X][i] / (1 - share);
}

static double
side_by_side(const Operands *op, gint64 i)
{
  gint64 rows = op->node->params.slice.rows, width = graft_elements(op->node->result) / rows;
  gint64 left = graft_elements(op->node->in[CONCAT_A]) / rows, row = i / width;
  gint64 column = i % width + op->node->params.slice.first;

  return column < left ? op->in[CONCAT_A][row * left + column]
                       : op->in[CONCAT_B][row * (width - left) + column - left];
}

/* Where channel @c of a pixel lies among the patches. */
static gint64
in_patches(const Operands *op, const gint64 *dims, gint64 i)
{
  gint64 c = i % dims[3], column = i / dims[3] % dims[2], row = i / dims[3] / dims[2];
  gint64 corner = row % 2 * 2 + column % 2;

  return (row / 2 * dims[2] / 2 + column / 2) * 4 * dims[3] +
         (op->node->params.pixels_first ? corner * dims[3] + c : c * 4 + corner);
}

static double
angle(const Operands *op, gint64 i)
{
  const GraftRotary *rotary = &op->node->params.rotary;
  gint64 c = i % op->channels, axis = 0;

  while (c >= rotary->channels[axis])
    c -= rotary->channels[axis++];

  double position =
    op->in[ANGLES_POSITIONS]
          [i / op->channels * graft_channels(op->node->in[ANGLES_POSITIONS]) + axis];
  return (c % 2 == 0 ? cos : sin)(position /
                                  pow(rotary->base, (double) (c - c % 2) / rotary->channels[axis]));
}

static double
rotate(const Operands *op, gint64 i)
{
  gint64 size = graft_channels(op->node->in[ROTATE_ANGLES]),
         separate = op->node->params.rotate.halves ? size / 2 : 1;
  gint64 pair = op->node->params.rotate.halves ? i % separate : i % size / 2;
  const double *turn = op->in[ROTATE_ANGLES] + i / op->channels * size + 2 * pair;

  return op->in[ROTATE_X][i] * turn[0] + (i / separate % 2 == 0 ? -op->in[ROTATE_X][i + separate]
                                                                : op->in[ROTATE_X][i - separate]) *
                                           turn[1];
}

/* Nearest neighbour, by PyTorch's rule. */
static double
upsample(const Operands *op, gint64 row, gint64 c)
{
  const gint64 *x = op->node->in[UPSAMPLE_X]->shape.dims, *y = op->node->result->shape.dims;
  gint64 line = row / (y[1] * y[2]) * x[1] + row / y[2] % y[1] * x[1] / y[1];

  return op->in[UPSAMPLE_X][(line * x[2] + row % y[2] * x[2] / y[2]) * op->channels + c];
}

/* The table starts as zeros. */
static double
index_copy(const Operands *op, gint64 row, gint64 c)
{
  for (gint64 i = 0; i < graft_rows(op->node->in[INDEX_COPY_X]); i++)
    if (op->in[INDEX_COPY_INDICES][i] == (double) row)
      return op->in[INDEX_COPY_X][i * op->channels + c];
  return 0;
}

static double
element(const Operands *op, gint64 i)
{
  const GraftNode *node = op->node;
  const gint64 *y = node->result->shape.dims;
  gint64 channels = op->channels, row = i / channels, c = i % channels, half = channels / 2;

  switch (node->op) {
  case GRAFT_OP_MATMUL:
    return linear(op, i);
  case GRAFT_OP_CONV:
    return conv(op, i);
  case GRAFT_OP_ACTIVATE:
    return activation(op->in[ACTIVATE_X][i] + repeating(op, ACTIVATE_BIAS, i),
                      node->params.activation) *
           (op->in[ACTIVATE_FACTOR] != NULL ? op->in[ACTIVATE_FACTOR][i] : 1);
  case GRAFT_OP_GATE:
    return gate_half(op, i, 1 - node->params.gate.half) *
           activation(gate_half(op, i, node->params.gate.half), node->params.gate.activation);
  case GRAFT_OP_ADD:
    return op->in[ADD_A][i] + op->in[ADD_B][i];
  case GRAFT_OP_MODULATE:
    return modulate(op, i);
  case GRAFT_OP_CONCAT:
  case GRAFT_OP_SLICE:
    return side_by_side(op, i);
  case GRAFT_OP_UNPATCH:
    return op->in[UNPATCH_X][in_patches(op, y, i)];
  case GRAFT_OP_ANGLES:
    return angle(op, i);
  case GRAFT_OP_ROTATE:
    return rotate(op, i);
  case GRAFT_OP_UPSAMPLE:
    return upsample(op, row, c);
  case GRAFT_OP_EMBED:
    return op->in[EMBED_TOKENS][(gint64) op->in[EMBED_IDS][row] * channels + c] +
           op->in[EMBED_POSITIONS][row % y[1] * channels + c];
  case GRAFT_OP_INDEX_COPY:
    return index_copy(op, row, c);
  case GRAFT_OP_SINUSOID:
    return (c < half ? cos : sin)(op->in[SINUSOID_TIMES][row] *
                                  pow(10000, (double) -(c % half) / (double) half));
  case GRAFT_OP_TRANSPOSE:
    return transpose(op, i);
  case GRAFT_OP_INVERSE_NORMS:
    return inverse_norm(op, i);
  case GRAFT_OP_DROPOUT:
    return dropout(op, i);
  case GRAFT_OP_LOSS:
    return loss(op, i);
  default:
    g_assert_not_reached();
  }
}

static double
inner_product(const double *a, const double *b, gint64 count)
{
  double sum = 0;

  for (gint64 i = 0; i < count; i++)
    sum += a[i] * b[i];
  return sum;
}

/* One channel of one sample. */
static void
follow_delta_rule(const Operands *op, gint64 sample, gint64 channel, double *y)
{
  gint64 heads = graft_channels(op->node->in[DELTA_RULE_A]), head = channel * heads / op->channels;
  gint64 key_heads = op->node->params.attention.heads, tokens = graft_tokens(op->node->result);
  gint64 size = graft_channels(op->node->in[DELTA_RULE_K]) / key_heads;
  g_autofree double *state = g_new0(double, size);

  for (gint64 row = sample * tokens; row < (sample + 1) * tokens; row++) {
    gint64 key = (row * key_heads + head * key_heads / heads) * size;
    const double *q = op->in[DELTA_RULE_Q] + key, *k = op->in[DELTA_RULE_K] + key;
    double dt =
      log1p(exp(op->in[DELTA_RULE_A][row * heads + head] + op->in[DELTA_RULE_DT_BIAS][head]));
    double length = sqrt(inner_product(k, k, size) + 1e-6);

    for (gint64 i = 0; i < size; i++)
      state[i] *= exp(-exp(op->in[DELTA_RULE_A_LOG][head]) * dt);

    double miss =
      op->in[DELTA_RULE_V][row * op->channels + channel] - inner_product(state, k, size) / length;
    for (gint64 i = 0; i < size; i++)
      state[i] +=
        activation(op->in[DELTA_RULE_B][row * heads + head], GRAFT_SIGMOID) * miss * k[i] / length;
    y[row * op->channels + channel] =
      inner_product(state, q, size) / sqrt(inner_product(q, q, size) + 1e-6) / sqrt((double) size);
  }
}

static void
run_node(const Operands *op, double *y)
{
  const GraftNode *node = op->node;
  gint64 count = graft_elements(node->result), tokens = graft_tokens(node->result);

  if (node->op == GRAFT_OP_ATTENTION) {
    for (gint64 i = 0, size = op->channels / node->params.attention.heads; i < count; i += size)
      attend(op, i, size, y);
  } else if (node->op == GRAFT_OP_GROUP_NORM) {
    for (gint64 sample = 0; sample < count; sample += tokens * op->channels)
      for (gint64 c = 0, size = op->channels / node->params.norm.groups; c < op->channels;
           c += size)
        normalise(op, sample + c, tokens, size, y);
  } else if (node->op == GRAFT_OP_LAYER_NORM) {
    for (gint64 i = 0, size = op->channels / node->params.norm.groups; i < count; i += size) {
      normalise(op, i, 1, size, y);
      follow_norm(op, i, size, y);
    }
  } else if (node->op == GRAFT_OP_DELTA_RULE) {
    for (gint64 i = 0; i < count / tokens; i++)
      follow_delta_rule(op, i / op->channels, i % op->channels, y);
  } else if (node->op == GRAFT_OP_PATCH) {
    for (gint64 i = 0; i < count; i++)
      y[in_patches(op, node->in[PATCH_X]->shape.dims, i)] = op->in[PATCH_X][i];
  } else {
    for (gint64 i = 0; i < count; i++)
      y[i] = element(op, i);
  }
}

void
reference_run(const GraftGraph *graph, double *const *values)
{
  for (guint n = 0; n < graph->nodes->len; n++) {
    const GraftNode *node = graph->nodes->pdata[n];
    Operands op = {node, .channels = graft_channels(node->result)};

    for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
      op.in[i] = node->in[i] != NULL ? values[node->in[i]->id] : NULL;
    if (!node->backward)
      run_node(&op, values[node->result->id]);
  }
}
