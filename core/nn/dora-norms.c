#include "nn/dora-norms.h"

#include "base/host.h"
#include "io/weights/repack.h"

#include <float.h>
#include <math.h>

/* Squared norms in one adapter's weight. */
typedef struct {
  const GraftAdapter *adapter; /* NULL if it is not measured */
  const float *values;
  double *columns;                  /* [in], of the adapted weight; a column spans a whole window */
  double *rows[GRAFT_N_DORA_NORMS]; /* [out], of the last layer that the adapter is on */
} Squares;

static void
squares_clear(gpointer data)
{
  Squares *squares = data;

  g_free(squares->columns);
  for (GraftDoraNorm norm = 0; norm < GRAFT_N_DORA_NORMS; norm++)
    g_free(squares->rows[norm]);
}

static void
add_scaled(float *restrict to, float scale, const float *restrict from, gint64 count)
{
  for (gint64 i = 0; i < count; i++)
    to[i] += scale * from[i];
}

/* Adds row @row of scale·(K ⊗ B·A) to @weights. A LoRA's K is 1, and a missing B the identity. */
static void
add_change(const GraftAdapter *adapter, const float *values, gint64 row, float *weights)
{
  const float *a = values + adapter->a.offset, *b = values + adapter->b.offset;
  gint64 rank = graft_adapter_rank(adapter),
         height = (rank > 0 ? adapter->b : adapter->a).shape.dims[0],
         width = graft_factor_count(adapter->a) / adapter->a.shape.dims[0],
         parts = MAX(adapter->kronecker.shape.dims[1], 1);
  g_autofree float *piece = g_new0(float, width);

  if (rank == 0)
    add_scaled(piece, adapter->scale, a + row % height * width, width);
  for (gint64 k = 0; k < rank; k++)
    add_scaled(piece, adapter->scale * b[row % height * rank + k], a + k * width, width);
  for (gint64 part = 0; part < parts; part++)
    add_scaled(
      weights + part * width,
      graft_is_lokr(adapter) ? values[adapter->kronecker.offset + row / height * parts + part] : 1,
      piece, width);
}

static double
sum_squares(const float *values, gint64 count)
{
  double sum = 0;

  for (gint64 i = 0; i < count; i++)
    sum += (double) values[i] * values[i];
  return sum;
}

static void
measure_layer(Squares *squares, const GraftLayer *layer, int share)
{
  const GraftAdapter *adapter = squares->adapter;
  gint64 rows = layer->shape.dims[0], width = graft_shape_elements(layer->shape) / rows,
         window = width / layer->shape.dims[1], first = share * adapter->layer->shape.dims[0];
  g_autofree float *weights = g_new(float, width);
  g_autofree double *sums = g_new0(double, width);

  for (gint64 row = 0; row < rows; row++) {
    graft_stored_expand(layer->weight, row * width, width, weights);
    if (graft_is_dora(adapter))
      squares->rows[GRAFT_DORA_BASE][row] = sum_squares(weights, width);
    add_change(adapter, squares->values, graft_fused_row(layer, first, adapter->fused.swapped, row),
               weights);
    if (graft_is_dora(adapter))
      squares->rows[GRAFT_DORA_ADAPTED][row] = sum_squares(weights, width);
    squares->rows[GRAFT_DORA_UNIT][row] = 1;
    for (gint64 i = 0; i < width; i++)
      sums[i] += (double) weights[i] * weights[i];
  }
  for (gint64 i = 0; i < width; i++)
    squares->columns[i / window] += sums[i];
}

static void
measure(gpointer data, gpointer unused)
{
  Squares *squares = data;
  const GraftAdapter *adapter = squares->adapter;

  squares->columns = g_new0(double, adapter->layer->shape.dims[1]);
  for (GraftDoraNorm norm = 0; norm < GRAFT_N_DORA_NORMS; norm++)
    squares->rows[norm] = g_new0(double, adapter->layer->shape.dims[0]);
  measure_layer(squares, adapter->layer, 0);
  for (int share = 1; share < adapter->fused.count; share++)
    measure_layer(squares, adapter->fused.layers[share], share);
}

/* Squares for each adapter: those with gains, or else the DoRAs with another @norm. One
 * thread measures all of an adapter, so the result does not depend on how many there are. */
static GArray *
measure_all(const GraftLora *lora, const float *values, const GraftDoraNorm *norm)
{
  GArray *all = g_array_set_size(g_array_new(FALSE, TRUE, sizeof(Squares)), lora->adapters->len);
  GThreadPool *pool = g_thread_pool_new(measure, NULL, graft_host_cpu_count(), FALSE, NULL);

  g_array_set_clear_func(all, squares_clear);
  for (guint i = 0; i < all->len; i++) {
    const GraftAdapter *adapter = lora->adapters->pdata[i];
    gboolean wanted =
      norm == NULL ? graft_has_gains(adapter) : graft_is_dora(adapter) && adapter->norm != *norm;

    if (wanted && adapter->layer->weight != NULL) {
      g_array_index(all, Squares, i) = (Squares){adapter, .values = values};
      g_thread_pool_push(pool, &g_array_index(all, Squares, i), NULL);
    }
  }
  g_thread_pool_free(pool, FALSE, TRUE);
  return all;
}

/* As ComfyUI measures it in fp32. The adapters that were one in their file, and so lie next to each
 * other, have one column between them. */
static double
column_norm(const GArray *all, const GraftAdapter *adapter, gint64 column)
{
  double sum = 0;

  for (guint i = adapter->first_sibling; i < all->len; i++) {
    const Squares *squares = &g_array_index(all, Squares, i);

    if (squares->adapter == NULL || squares->adapter->first_sibling != adapter->first_sibling)
      break;
    sum += squares->columns[column];
  }
  return sqrt(sum) + FLT_EPSILON;
}

static void
scale_gains(const GraftLora *lora, float *values, gboolean multiplies)
{
  g_autoptr(GArray) all = measure_all(lora, values, NULL);

  for (guint i = 0; i < all->len; i++) {
    const GraftAdapter *adapter = g_array_index(all, Squares, i).adapter;

    for (gint64 k = 0; adapter != NULL && k < graft_factor_count(adapter->gains); k++) {
      float *value = &values[adapter->gains.offset + k];
      double norm = column_norm(all, adapter, k);

      *value = (float) (multiplies ? *value * norm : *value / norm);
    }
  }
}

void
graft_lora_norms_to_gains(GraftLora *lora)
{
  scale_gains(lora, lora->values, FALSE);
}

void
graft_lora_gains_to_norms(const GraftLora *lora, float *values)
{
  scale_gains(lora, values, TRUE);
}

void
graft_lora_set_dora_norm(GraftLora *lora, GraftDoraNorm norm)
{
  g_autoptr(GArray) all = measure_all(lora, lora->values, &norm);

  for (guint i = 0; i < all->len; i++) {
    const Squares *squares = &g_array_index(all, Squares, i);
    GraftAdapter *adapter = lora->adapters->pdata[i];

    for (gint64 row = 0; squares->adapter != NULL && row < adapter->layer->shape.dims[0]; row++) {
      float *value = &lora->values[adapter->magnitudes.offset + row];
      double before = squares->rows[adapter->norm][row];

      *value = before > 0 ? (float) (*value * sqrt(squares->rows[norm][row] / before)) : 0;
    }
    adapter->norm = norm;
  }
}

void
graft_adapter_expand_row(const GraftAdapter *adapter, const float *values, const GraftLayer *layer,
                         gint64 row, gint64 adapter_row, float *change)
{
  gint64 width = graft_shape_elements(layer->shape) / layer->shape.dims[0],
         window = width / layer->shape.dims[1];

  memset(change, 0, width * sizeof(float));
  add_change(adapter, values, adapter_row, change);
  if (!graft_is_dora(adapter) && !graft_has_gains(adapter))
    return;

  g_autofree float *weights = g_new(float, width);
  double factor = 1, squares = 0;

  graft_stored_expand(layer->weight, row * width, width, weights);
  for (gint64 i = 0; i < width; i++)
    squares += pow((double) weights[i] + (adapter->norm == GRAFT_DORA_BASE ? 0 : change[i]), 2);
  if (graft_is_dora(adapter))
    factor = squares > 0 ? values[adapter->magnitudes.offset + row] / sqrt(squares) : 0;
  for (gint64 i = 0; i < width; i++) {
    double gain = graft_has_gains(adapter) ? values[adapter->gains.offset + i / window] : factor;

    change[i] = (float) (gain * change[i] + (gain - 1) * weights[i]);
  }
}
