/* Each forward operation as its definition has it, one element of the result at a time. */
#include "support.h"

#include "base/random.h"
#include "graph/rules.h"

#include <math.h>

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
  return scale * sum + (op->in[0] != NULL ? op->in[0][i] : 0) +
         (op->in[3] != NULL ? op->in[3][i % op->channels] : 0);
}

static double
linear(const Operands *op, gint64 i)
{
  gint64 out = op->node->in[2]->shape.dims[0], depth = graft_elements(op->node->in[2]) / out;
  double sum = 0;

  for (gint64 k = 0; k < depth; k++)
    sum += op->in[1][i / out * depth + k] * op->in[2][i % out * depth + k];
  return epilogue(op, sum, op->node->params.matmul.scale, i);
}

static double
conv(const Operands *op, gint64 i)
{
  const gint64 *x = op->node->in[1]->shape.dims, *y = op->node->out[0]->shape.dims;
  gint64 side = op->node->in[2]->shape.dims[2], pixel = i / y[3], sample = pixel / (y[1] * y[2]);
  double sum = 0;

  for (gint64 tap = 0; tap < side * side; tap++) {
    gint64 row = pixel / y[2] % y[1] * op->node->params.conv.stride + tap / side -
                 op->node->params.conv.padding;
    gint64 column =
      pixel % y[2] * op->node->params.conv.stride + tap % side - op->node->params.conv.padding;

    for (gint64 c = 0; row >= 0 && row < x[1] && column >= 0 && column < x[2] && c < x[3]; c++)
      sum += op->in[1][((sample * x[1] + row) * x[2] + column) * x[3] + c] *
             op->in[2][(i % y[3] * x[3] + c) * side * side + tap];
  }
  return epilogue(op, sum, op->node->params.conv.scale, i);
}

/* @query counts through the whole batch. */
static gboolean
sees(const Operands *op, gint64 query, gint64 key)
{
  gint64 queries = graft_tokens(op->node->in[0]), keys = graft_tokens(op->node->in[1]);
  gint64 n = op->in[3] != NULL ? op->node->in[3]->shape.dims[2] : 0;
  gboolean in_range = n == 0;

  for (gint64 i = query * n; i < (query + 1) * n; i++)
    in_range |= op->in[3][2 * i] <= (double) key && (double) key < op->in[3][2 * i + 1];
  return in_range && (op->in[4] == NULL || op->in[4][query / queries * keys + key] != 0) &&
         (!op->node->params.attention.causal || key <= query % queries);
}

/* One head of one query, which starts at element @i. */
static void
attend(const Operands *op, gint64 i, gint64 size, double *y)
{
  gint64 queries = graft_tokens(op->node->in[0]), keys = graft_tokens(op->node->in[1]);
  gint64 query = in_order(op->node->in[0], i / op->channels);
  double total = 0;

  memset(y + i, 0, size * sizeof *y);
  for (gint64 row = 0; row < graft_rows(op->node->in[1]); row++) {
    gint64 at = row * op->channels + i % op->channels, key = in_order(op->node->in[1], row);
    double score = 0;

    if (key / keys != query / queries)
      continue;
    for (gint64 c = 0; c < size; c++)
      score += op->in[0][i + c] * op->in[1][at + c];

    double weight = sees(op, query, key % keys) ? exp(score / sqrt((double) size)) : 0;
    total += weight;
    for (gint64 c = 0; c < size; c++)
      y[i + c] += weight * op->in[2][at + c];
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
    mean += op->in[0][first + k / size * op->channels + k % size] / count;
  for (gint64 k = 0; k < rows * size; k++)
    variance += pow(op->in[0][first + k / size * op->channels + k % size] - mean, 2) / count;
  for (gint64 k = 0; k < rows * size; k++) {
    gint64 i = first + k / size * op->channels + k % size;
    double unit = (op->in[0][i] - mean) / sqrt(variance + op->node->params.norm.epsilon);

    double gain = op->in[1] != NULL ? op->in[1][i % graft_elements(op->node->in[1])] : 1;

    y[i] = activation(unit * gain + (op->in[2] != NULL ? op->in[2][i % op->channels] : 0),
                      op->node->params.norm.activation);
  }
}

/* Input @index has a row for each equal run of the result's rows. */
static double
shared(const Operands *op, int index, gint64 i)
{
  if (op->in[index] == NULL)
    return 0;

  gint64 run = graft_rows(op->node->out[0]) / graft_rows(op->node->in[index]);
  gint64 row = run > 1 ? in_order(op->node->out[0], i / op->channels) : i / op->channels;

  return op->in[index][row / run * op->channels + i % op->channels];
}

/* What a layer norm goes on to do to the @size values from @first. */
static void
follow_norm(const Operands *op, gint64 first, gint64 size, double *y)
{
  const double *angles = op->in[GRAFT_NORM_ANGLES];

  for (gint64 i = first; op->in[GRAFT_NORM_SCALE] != NULL && i < first + size; i++)
    y[i] = y[i] * (op->node->params.norm.offset + shared(op, GRAFT_NORM_SCALE, i)) +
           shared(op, GRAFT_NORM_SHIFT, i) + shared(op, GRAFT_NORM_ADDEND, i);
  for (gint64 i = first; angles != NULL && i < first + size; i += 2) {
    gint64 head = graft_channels(op->node->in[GRAFT_NORM_ANGLES]);
    const double *turn = angles + i / op->channels * head + i % head;
    double real = y[i];

    y[i] = real * turn[0] - y[i + 1] * turn[1];
    y[i + 1] = real * turn[1] + y[i + 1] * turn[0];
  }
}

static double
loss(const Operands *op, gint64 sample)
{
  gint64 size = graft_elements(op->node->in[0]) / graft_batch(op->node->in[0]);
  double sum = 0;

  for (gint64 i = sample * size; i < (sample + 1) * size; i++)
    sum += pow(op->in[0][i] - op->in[1][i], 2);
  return op->in[2][sample] * sum / (double) size;
}

static double
repeating(const Operands *op, int index, gint64 i)
{
  return op->in[index] != NULL ? op->in[index][i % graft_elements(op->node->in[index])] : 0;
}

static double
modulate(const Operands *op, gint64 i)
{
  return shared(op, 0, i) + shared(op, 3, i) +
         op->in[1][i] * (op->node->params.offset + shared(op, 2, i));
}

/* A channel of one half of the row that element @i comes from. */
static double
gate_half(const Operands *op, gint64 i, gint64 half)
{
  gint64 at = (2 * (i / op->channels) + half) * op->channels + i % op->channels;
  return op->in[0][at] + repeating(op, 1, at);
}

static double
transpose(const Operands *op, gint64 i)
{
  GraftMatrices size = op->node->params.matrices;
  gint64 entry = i / size.depth % (size.rows * size.columns);

  return op->in[0][i + (entry % size.rows * size.columns + entry / size.rows - entry) * size.depth];
}

static double
inverse_length(const Operands *op, gint64 row)
{
  gint64 width = graft_elements(op->node->in[0]) / op->channels,
         rank = graft_channels(op->node->in[1]);
  double square = 0;

  for (gint64 k = 0; k < width; k++)
    square += pow(op->in[0][row * width + k], 2);
  for (gint64 k = 0; k < rank; k++)
    square += op->in[1][row * rank + k] * op->in[2][row * rank + k];
  return op->node->params.numerator / sqrt(square);
}

static double
dropout(const Operands *op, gint64 i)
{
  guint64 key = (guint64) op->in[2][1] << 32 | (guint64) op->in[2][0];
  GraftRandom rng = {graft_scramble(key, op->node->params.dropout.layer)};
  double share = op->node->params.dropout.share;

  return graft_random_uniform(rng, i) < share ? 0 : op->in[1][i] / (1 - share);
}

static double
side_by_side(const Operands *op, gint64 i)
{
  gint64 rows = op->node->params.slice.rows, width = graft_elements(op->node->out[0]) / rows;
  gint64 left = graft_elements(op->node->in[0]) / rows, row = i / width;
  gint64 column = i % width + op->node->params.slice.first;

  return column < left ? op->in[0][row * left + column]
                       : op->in[1][row * (width - left) + column - left];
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

  double position = op->in[0][i / op->channels * graft_channels(op->node->in[0]) + axis];
  return (c % 2 == 0 ? cos : sin)(position /
                                  pow(rotary->base, (double) (c - c % 2) / rotary->channels[axis]));
}

static double
rotate(const Operands *op, gint64 i)
{
  gint64 size = graft_channels(op->node->in[1]),
         separate = op->node->params.rotate.halves ? size / 2 : 1;
  gint64 pair = op->node->params.rotate.halves ? i % separate : i % size / 2;
  const double *turn = op->in[1] + i / op->channels * size + 2 * pair;

  return op->in[0][i] * turn[0] +
         (i / separate % 2 == 0 ? -op->in[0][i + separate] : op->in[0][i - separate]) * turn[1];
}

/* Nearest neighbour, by PyTorch's rule. */
static double
upsample(const Operands *op, gint64 row, gint64 c)
{
  const gint64 *x = op->node->in[0]->shape.dims, *y = op->node->out[0]->shape.dims;
  gint64 line = row / (y[1] * y[2]) * x[1] + row / y[2] % y[1] * x[1] / y[1];

  return op->in[0][(line * x[2] + row % y[2] * x[2] / y[2]) * op->channels + c];
}

static double
element(const Operands *op, gint64 i)
{
  const GraftNode *node = op->node;
  const gint64 *y = node->out[0]->shape.dims;
  gint64 channels = op->channels, row = i / channels, c = i % channels, half = channels / 2;

  switch (node->op) {
  case GRAFT_OP_MATMUL:
    return linear(op, i);
  case GRAFT_OP_CONV:
    return conv(op, i);
  case GRAFT_OP_ACTIVATE:
    return activation(op->in[0][i] + repeating(op, 2, i), node->params.activation) *
           (op->in[1] != NULL ? op->in[1][i] : 1);
  case GRAFT_OP_GATE:
    return gate_half(op, i, 1 - node->params.gate.half) *
           activation(gate_half(op, i, node->params.gate.half), node->params.gate.activation);
  case GRAFT_OP_ADD:
    return op->in[0][i] + op->in[1][i];
  case GRAFT_OP_MODULATE:
    return modulate(op, i);
  case GRAFT_OP_CONCAT:
  case GRAFT_OP_SLICE:
    return side_by_side(op, i);
  case GRAFT_OP_UNPATCH:
    return op->in[0][in_patches(op, y, i)];
  case GRAFT_OP_ANGLES:
    return angle(op, i);
  case GRAFT_OP_ROTATE:
    return rotate(op, i);
  case GRAFT_OP_UPSAMPLE:
    return upsample(op, row, c);
  case GRAFT_OP_EMBED:
    return op->in[1][(gint64) op->in[0][row] * channels + c] + op->in[2][row % y[1] * channels + c];
  case GRAFT_OP_SINUSOID:
    return (c < half ? cos
                     : sin)(op->in[0][row] * pow(10000, (double) -(c % half) / (double) half));
  case GRAFT_OP_TRANSPOSE:
    return transpose(op, i);
  case GRAFT_OP_INVERSE_LENGTHS:
    return inverse_length(op, i);
  case GRAFT_OP_DROPOUT:
    return dropout(op, i);
  case GRAFT_OP_LOSS:
    return loss(op, i);
  default:
    g_assert_not_reached();
  }
}

static void
run_node(const Operands *op, double *y)
{
  const GraftNode *node = op->node;
  gint64 count = graft_elements(node->out[0]), tokens = graft_tokens(node->out[0]);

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
  } else if (node->op == GRAFT_OP_PATCH) {
    for (gint64 i = 0; i < count; i++)
      y[in_patches(op, node->in[0]->shape.dims, i)] = op->in[0][i];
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
    Operands op = {node, .channels = graft_channels(node->out[0])};

    for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
      op.in[i] = node->in[i] != NULL ? values[node->in[i]->id] : NULL;
    if (!node->backward)
      run_node(&op, values[node->out[0]->id]);
  }
}
