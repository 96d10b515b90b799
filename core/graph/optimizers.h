/* The optimizers: their table, and what each does to one element. An entry is a value of
 * --optimizer and an operation of the back ends, and the self-test tries each. The CPU and the GPU
 * both compile the arithmetic, and differ only in how they share out the elements. */
#pragma once

#include "graph/vocabulary.h"

#include <math.h>
#include <stddef.h>
#include <stdint.h>

/* X(constant, kernel, value of the option, the rest of its GraftOptimizerInfo) */
/* clang-format off */
#define GRAFT_OPTIMIZERS(X)                                                                        \
  X(ADAMW, adamw, "adamw", "AdamW", .slots = {"moment1", "moment2"})                               \
  X(ADAMW_8BIT, adamw_8bit, "adamw-8bit", N_("8-bit AdamW"), .tensor_words = graft_8bit_words,     \
    .needs_levels = TRUE)                                                                          \
  X(ADAFACTOR, adafactor, "adafactor", "Adafactor", .tensor_words = graft_adafactor_words,         \
    .decay_rate = -0.8)                                                                            \
  X(PRODIGY, prodigy, "prodigy", "Prodigy", .slots = {"moment1", "moment2", "sum", "start"},       \
    .extra_bytes = sizeof(GraftProdigy), .finds_rate = TRUE)
/* clang-format on */

#define GRAFT_OPTIMIZER_CONSTANT(id, ...) GRAFT_OPTIMIZER_##id,
typedef enum { GRAFT_OPTIMIZERS(GRAFT_OPTIMIZER_CONSTANT) GRAFT_N_OPTIMIZERS } GraftOptimizerKind;

typedef struct {
  const char *title; /* not yet translated */

  /* Its state is either slots that are laid out as the masters are, with these names in a
   * checkpoint, and then some extra bytes; or a run of four-byte words for each tensor. */
  const char *slots[5];
  size_t extra_bytes;
  int64_t (*tensor_words)(int64_t matrices, int64_t rows, int64_t columns);

  int needs_levels;  /* its moments are 8-bit codes */
  int finds_rate;    /* it estimates one step size, which the learning rate multiplies */
  double decay_rate; /* if not 0, beta 2 is 1 − updates^this, and it takes no betas */
} GraftOptimizerInfo;

/* By GraftOptimizerKind. The names end with NULL. */
extern const GraftOptimizerInfo graft_optimizers[];
extern const char *const graft_optimizer_names[];

typedef struct {
  float rate, decay;
} GraftParamGroup;

/* Data, not part of a plan. A norm that is not finite makes the update do nothing. */
typedef struct {
  int64_t text_end; /* the elements before this one adapt text encoders */
  GraftParamGroup text, rest;
  float epsilon;
  float first_rate, second_rate; /* 1 − beta, which a float holds far better than beta */
  float max_norm;                /* 0: no clipping */
  float first_correction, second_correction; /* 1 − beta^updates */
  float unscale;                             /* 1 / the loss scale, which the gradients carry */
  float average_rate;                        /* 1 − the moving average's decay */
  struct {
    float first_estimate, coefficient, beta3;
    int32_t decouple, bias_correction, safeguard;
  } prodigy;
} GraftUpdateSettings;

/* One trained tensor, as so many matrices. */
typedef struct {
  int64_t offset, state; /* in the masters, and in the optimizer's state */
  int64_t first_tile;
  int32_t matrices, rows, columns;
} GraftTrained;

GRAFT_ANYWHERE int
graft_trained_count(const GraftTrained *tensor)
{
  return tensor->matrices * tensor->rows * tensor->columns;
}

GRAFT_ANYWHERE GraftParamGroup
graft_group_at(const GraftUpdateSettings *settings, int64_t element)
{
  GraftParamGroup text = settings->text, rest = settings->rest;
  return element < settings->text_end ? text : rest;
}

/* Takes the loss scale out of gradients that have this @norm, and clips them. */
GRAFT_ANYWHERE float
graft_gradient_factor(const GraftUpdateSettings *settings, float norm)
{
  float most = settings->max_norm / (settings->unscale * norm + 1e-6F);
  return (settings->max_norm > 0 && most < 1 ? most : 1) * settings->unscale;
}

/* AdamW (Loshchilov and Hutter, 2019). Its state is all first moments, then all second ones. */

typedef struct {
  float master, first, second;
} GraftAdamElement;

GRAFT_ANYWHERE GraftAdamElement
graft_adamw(const GraftUpdateSettings *settings, GraftParamGroup group, float gradient,
            GraftAdamElement x)
{
  x.first += settings->first_rate * (gradient - x.first);
  x.second += settings->second_rate * (gradient * gradient - x.second);
  x.master = (1 - group.rate * group.decay) * x.master -
             group.rate / settings->first_correction * x.first /
               (sqrtf(x.second) / sqrtf(settings->second_correction) + settings->epsilon);
  return x;
}

/* The same in 8 bits (Dettmers et al., 2022). A tensor's state is a run of tiles, or for a small
 * one its two moments in fp32. Each code names one of 256 rising levels, times the tile's
 * largest. */

#define GRAFT_TILE 256
#define GRAFT_LEAST_TILED 4096
#define GRAFT_LEVELS 256

typedef struct {
  float largest[2];
  uint8_t codes[2][GRAFT_TILE];
} GraftMomentTile;

GRAFT_ANYWHERE int64_t
graft_8bit_words(int64_t matrices, int64_t rows, int64_t columns)
{
  int64_t count = matrices * rows * columns, tile = sizeof(GraftMomentTile) / sizeof(float);
  return count < GRAFT_LEAST_TILED ? 2 * count : (count + GRAFT_TILE - 1) / GRAFT_TILE * tile;
}

GRAFT_ANYWHERE const GraftTrained *
graft_tile_owner(const GraftTrained *tensors, int count, int64_t tile)
{
  int low = 0;

  for (int high = count; high - low > 1;) {
    int middle = (low + high) / 2;

    if (tensors[middle].first_tile <= tile)
      low = middle;
    else
      high = middle;
  }
  return tensors + low;
}

GRAFT_ANYWHERE uint8_t
graft_nearest_level(const float *levels, float value, float largest)
{
  float unit = largest > 0 ? value / largest : 0;
  int code = 0;

  for (int step = GRAFT_LEVELS / 2; step > 0; step /= 2)
    code += unit > (levels[code + step - 1] + levels[code + step]) / 2 ? step : 0;
  return (uint8_t) code;
}

/* Adafactor (Shazeer and Stern, 2018), without momentum or relative steps. A tensor's state is the
 * running mean square of each row of its matrices, and then of each column. */

GRAFT_ANYWHERE int64_t
graft_adafactor_words(int64_t matrices, int64_t rows, int64_t columns)
{
  return matrices * (rows + columns);
}

typedef struct {
  int first, step, length;
} GraftLine;

GRAFT_ANYWHERE GraftLine
graft_adafactor_line(const GraftTrained *tensor, int index)
{
  int column = index - tensor->matrices * tensor->rows;
  GraftLine line = {index * tensor->columns, 1, tensor->columns};

  if (column >= 0) {
    line.first =
      column / tensor->columns * tensor->rows * tensor->columns + column % tensor->columns;
    line.step = tensor->columns;
    line.length = tensor->rows;
  }
  return line;
}

GRAFT_ANYWHERE float
graft_adafactor_blend(const GraftUpdateSettings *settings, float before, float mean_square)
{
  return (1 - settings->second_rate) * before + settings->second_rate * (mean_square + 1e-30F);
}

/* What element @i's gradient is divided by. @mean is that of all rows' state. Only convolutions
 * have several matrices, and those are tiny. */
GRAFT_ANYWHERE float
graft_adafactor_divisor(const GraftTrained *tensor, const float *state, float mean, int i)
{
  int row = i / tensor->columns, column = i - row * tensor->columns;

  if (tensor->matrices > 1) {
    int matrix = row / tensor->rows;

    column += matrix * tensor->columns;
    mean = 0;
    for (int k = 0; k < tensor->rows; k++)
      mean += state[matrix * tensor->rows + k] / (float) tensor->rows;
  }
  return sqrtf(state[row] / mean) * sqrtf(state[tensor->matrices * tensor->rows + column]);
}

/* Prodigy (Mishchenko and Defazio, 2024). Its state is four slots and then a GraftProdigy. */

#define GRAFT_PRODIGY_SLOTS 4

typedef struct {
  float estimate; /* d; 0 before the first update */
  float numerator;
  float first_correction, second_correction;
  float step, growth; /* of the update in hand: d·rate·correction, and what d was multiplied by */
} GraftProdigy;

typedef struct {
  float alignment, mass; /* Σ gradient·(start − master), and Σ |sum| */
} GraftProdigySums;

GRAFT_ANYWHERE GraftProdigy
graft_prodigy_begin(const GraftUpdateSettings *settings, GraftProdigy now)
{
  if (now.estimate == 0)
    now.estimate = settings->prodigy.first_estimate;
  now.first_correction += settings->first_rate * (1 - now.first_correction);
  now.second_correction += settings->second_rate * (1 - now.second_correction);
  now.step = now.estimate * fmaxf(settings->text.rate, settings->rest.rate);
  if (settings->prodigy.bias_correction)
    now.step *= sqrtf(now.second_correction) / now.first_correction;
  return now;
}

/* Takes in one gradient. @state points at the element's place in the first of the slots. */
GRAFT_ANYWHERE GraftProdigySums
graft_prodigy_gather(const GraftUpdateSettings *settings, GraftParamGroup group, GraftProdigy now,
                     int is_first, float gradient, float master, float *state, int64_t slot)
{
  float *first = state, *second = state + slot, *sum = state + 2 * slot, *start = state + 3 * slot;
  float d = now.estimate;
  GraftProdigySums sums = {0, 0};

  if (is_first)
    *start = master;
  if (group.rate == 0)
    return sums;
  if (!settings->prodigy.decouple)
    gradient += group.decay * master;
  *first += settings->first_rate * (d * gradient - *first);
  *second += settings->second_rate * (d * gradient * (d * gradient) - *second);
  *sum = settings->prodigy.beta3 * *sum + d / settings->prodigy.first_estimate *
                                            (settings->prodigy.safeguard ? d : now.step) * gradient;
  sums.alignment = gradient * (*start - master);
  sums.mass = fabsf(*sum);
  return sums;
}

/* An update that took in nothing, as at the start of a warm-up, does not count. */
GRAFT_ANYWHERE GraftProdigy
graft_prodigy_conclude(const GraftUpdateSettings *settings, GraftProdigy before,
                       GraftProdigySums sums)
{
  GraftProdigy now = graft_prodigy_begin(settings, before);
  float d = now.estimate;

  if (sums.mass == 0) {
    before.step = 0;
    return before;
  }
  now.numerator = settings->prodigy.beta3 * now.numerator +
                  d / settings->prodigy.first_estimate * now.step * sums.alignment;
  now.estimate = fmaxf(d, settings->prodigy.coefficient * now.numerator / sums.mass);
  now.growth = now.estimate / d;
  return now;
}

/* Without momentum, the step already has the new estimate. */
GRAFT_ANYWHERE float
graft_prodigy_move(const GraftUpdateSettings *settings, GraftParamGroup group, GraftProdigy now,
                   float master, float first, float second)
{
  if (group.rate == 0 || now.step == 0)
    return master;
  if (settings->prodigy.decouple)
    master -= group.decay * now.step * master;
  if (settings->first_rate == 1)
    first *= now.growth;
  return master - now.step * first / (sqrtf(second) + now.estimate * settings->epsilon);
}

/* Exact at a rate of 1, which the first update has. */
GRAFT_ANYWHERE float
graft_average(const GraftUpdateSettings *settings, float average, float master)
{
  return settings->average_rate == 1 ? master
                                     : average + settings->average_rate * (master - average);
}
