#include "lora-files/precision.h"

#include <math.h>

/* Within its range, a type rounds each factor by at most half of this. */
static double
tolerance_of(GraftDataType type)
{
  return type == GRAFT_F16 ? 0x1p-10 : 0x1p-7;
}

/* A tensor as @rank vectors: its rows, or its columns. */
typedef struct {
  const GraftStoredTensor *tensor;
  gint64 rank, length, vector_step, step;
  float *values;
  double *squares, *lost; /* for each vector: its squared norm, and that of what rounding changes */
} Factor;

static void
factor_clear(Factor *factor)
{
  g_free(factor->values);
  g_free(factor->squares);
  g_free(factor->lost);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Factor, factor_clear)

static Factor
read_factor(const GraftStoredTensor *tensor, gint64 rank, gboolean by_column)
{
  gint64 length = graft_shape_elements(tensor->shape) / rank;

  return (Factor){tensor,
                  rank,
                  length,
                  by_column ? 1 : length,
                  by_column ? rank : 1,
                  graft_lora_tensor_values(tensor),
                  g_new0(double, rank),
                  g_new0(double, rank)};
}

static void
measure(Factor *factor, GraftDataType type)
{
  gint64 count = factor->rank * factor->length;
  g_autofree float *rounded = g_memdup2(factor->values, count * sizeof(float));

  graft_type_round(type, rounded, count);
  for (gint64 k = 0; k < factor->rank; k++) {
    double squares = 0, lost = 0;

    for (gint64 i = 0, at = k * factor->vector_step; i < factor->length; i++, at += factor->step) {
      double value = factor->values[at];

      squares += value * value;
      lost += (rounded[at] - value) * (rounded[at] - value);
    }
    factor->squares[k] = squares;
    factor->lost[k] = lost;
  }
}

/* Each rank counts by its share of the product. An overflow fails, as infinity or NaN. */
static gboolean
product_fits(Factor *up, Factor *down, GraftDataType type)
{
  double whole = 0, lost = 0;

  measure(up, type);
  measure(down, type);
  for (gint64 k = 0; k < up->rank; k++) {
    whole += up->squares[k] * down->squares[k];
    lost += up->lost[k] * down->squares[k] + up->squares[k] * down->lost[k];
  }
  return sqrt(lost) <= tolerance_of(type) * sqrt(whole);
}

static void
scale_vector(Factor *factor, gint64 k, double scale)
{
  for (gint64 i = 0, at = k * factor->vector_step; i < factor->length; i++, at += factor->step)
    factor->values[at] = (float) (factor->values[at] * scale);
}

static void
store(GraftLoraFile *file, const Factor *factor)
{
  memcpy(graft_lora_file_add(file, factor->tensor->name, "", factor->tensor->shape), factor->values,
         factor->rank * factor->length * sizeof(float));
}

/* Gives both vectors of each rank about the same root mean square. */
static void
balance(Factor *up, Factor *down)
{
  for (gint64 k = 0; k < up->rank; k++) {
    double ratio =
      (down->squares[k] / (double) down->length) / (up->squares[k] / (double) up->length);
    double scale = isnormal(ratio) ? exp2(round(log2(ratio) / 4)) : 0; /* 0: it changes nothing */

    scale_vector(up, k, scale);
    scale_vector(down, k, scale > 0 ? 1 / scale : 0);
  }
}

static gboolean
fit_product(GraftLoraFile *file, const GraftStoredTensor *left, const GraftStoredTensor *right,
            gint64 rank, GraftDataType type)
{
  g_auto(Factor) up = read_factor(left, rank, TRUE);
  g_auto(Factor) down = read_factor(right, rank, FALSE);

  if (up.values == NULL || down.values == NULL)
    return FALSE;
  if (product_fits(&up, &down, type))
    return TRUE;
  balance(&up, &down);
  store(file, &up);
  store(file, &down);
  return product_fits(&up, &down, type);
}

static gboolean
fits_alone(const GraftStoredTensor *tensor, GraftDataType type)
{
  if (graft_shape_elements(tensor->shape) <= 1) /* which is written exactly */
    return TRUE;

  g_auto(Factor) factor = read_factor(tensor, 1, FALSE);
  if (factor.values == NULL)
    return FALSE;
  measure(&factor, type);
  return sqrt(*factor.lost) <= tolerance_of(type) * sqrt(*factor.squares);
}

static gboolean
refuse_range(const char *name, GraftDataType type, GError **error)
{
  return graft_refuse_option(error, "save-precision",
                             _("The values of “%s” are too large or too small for %s. Set "
                               "--save-precision to %s."),
                             name, graft_type_name(type), type == GRAFT_F16 ? "bf16" : "fp32");
}

gboolean
graft_lora_file_set_precision(GraftLoraFile *file, GraftDataType type, GError **error)
{
  static const GraftLoraRole products[][2] = {{GRAFT_LORA_UP, GRAFT_LORA_DOWN},
                                              {GRAFT_LORA_W1_UP, GRAFT_LORA_W1_DOWN},
                                              {GRAFT_LORA_W1, GRAFT_LORA_W2}};
  g_autoptr(GHashTable) settled = g_hash_table_new(NULL, NULL);

  if (type == GRAFT_F32) {
    file->precision = type;
    return TRUE;
  }
  GRAFT_FOR_EACH (const GraftLoraModule, module, file->modules) {
    g_hash_table_add(settled, (gpointer) module->tensors[GRAFT_LORA_MAGNITUDES]);
    for (gsize i = 0; i < G_N_ELEMENTS(products); i++) {
      const GraftStoredTensor *left = module->tensors[products[i][0]],
                              *right = module->tensors[products[i][1]];

      if (left == NULL || right == NULL)
        continue;
      if (!fit_product(file, left, right,
                       products[i][0] == GRAFT_LORA_W1 ? 1 : right->shape.dims[0], type))
        return refuse_range(module->name, type, error);
      g_hash_table_add(settled, (gpointer) left);
      g_hash_table_add(settled, (gpointer) right);
    }
  }
  GRAFT_FOR_EACH (const GraftStoredTensor, tensor, file->tensors)
    if (!g_hash_table_contains(settled, tensor) && !fits_alone(tensor, type))
      return refuse_range(tensor->name, type, error);
  file->precision = type;
  return TRUE;
}
