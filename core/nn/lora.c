#include "nn/lora.h"

#include "base/random.h"
#include "io/weights/repack.h"

#include <math.h>

void
graft_layer_free(GraftLayer *layer)
{
  g_free(layer->path);
  g_free(layer);
}

GraftLora *
graft_lora_new(void)
{
  GraftLora *lora = g_new0(GraftLora, 1);

  lora->adapters = g_ptr_array_new_with_free_func(g_free);
  lora->by_path = g_hash_table_new(g_str_hash, g_str_equal);
  return lora;
}

void
graft_lora_free(GraftLora *lora)
{
  g_hash_table_unref(lora->by_path);
  g_ptr_array_unref(lora->adapters);
  g_free(lora->values);
  g_free(lora->notice);
  g_clear_pointer(&lora->optimizer, graft_optimizer_layout_free);
  g_free(lora);
}

static GraftFactor
reserve(GraftLora *lora, GraftShape shape)
{
  GraftFactor factor = {shape, lora->elements};

  lora->elements +=
    (gint64) (graft_align(graft_shape_elements(shape) * sizeof(float)) / sizeof(float));
  return factor;
}

GraftAdapterSpec
graft_adapter_spec(const GraftAdapter *adapter)
{
  const gint64 *parts = adapter->kronecker.shape.dims;

  return (GraftAdapterSpec){graft_adapter_rank(adapter), adapter->scale,
                            graft_is_dora(adapter),      {parts[0], parts[1]},
                            graft_has_gains(adapter),    adapter->fused};
}

/* @factor if it divides @size, or else the largest divisor up to that and to the root of @size. */
static gint64
count_parts(gint64 size, int factor)
{
  gint64 parts = 1;

  if (factor > 0 && size % factor == 0)
    return factor;
  for (gint64 n = 2; n * n <= size && (factor < 0 || n <= factor); n++)
    if (size % n == 0)
      parts = n;
  return parts;
}

/* From half a part's size on, a rank saves nothing. Without a rank there is no scale. */
GraftAdapterSpec
graft_lokr_spec(const GraftLayer *layer, gint64 rank, float scale, int factor)
{
  gint64 out = layer->shape.dims[0], in = layer->shape.dims[1];
  GraftAdapterSpec spec = {rank, scale,
                           .parts = {count_parts(out, factor), count_parts(in, factor)}};

  if (2 * rank >= MAX(out / spec.parts[0], in / spec.parts[1])) {
    spec.rank = 0;
    spec.scale = 1;
  }
  return spec;
}

static gint64
count_rows(const GraftLayer *layer, const GraftFusedLayers *fused)
{
  gint64 rows = layer->shape.dims[0];

  for (int share = 1; share < fused->count; share++)
    rows += fused->layers[share]->shape.dims[0];
  return rows;
}

GraftAdapter *
graft_lora_add(GraftLora *lora, const GraftLayer *layer, GraftAdapterSpec spec)
{
  GraftAdapter *adapter = g_new(GraftAdapter, 1);
  GraftShape a = layer->shape;

  if (layer->is_whole || layer->is_tensor)
    spec = (GraftAdapterSpec){.scale = 1};

  gint64 out = count_rows(layer, &spec.fused) / MAX(spec.parts[0], 1);

  *adapter = (GraftAdapter){layer,
                            lora->adapters->len,
                            .scale = spec.scale,
                            .strength = 1,
                            .initial_norm = GRAFT_DORA_UNIT,
                            .fused = spec.fused,
                            .first_sibling = lora->adapters->len};
  a.dims[0] = spec.rank > 0 ? spec.rank : out;
  a.dims[1] /= MAX(spec.parts[1], 1);
  adapter->a = reserve(lora, a);
  if (spec.rank > 0)
    adapter->b = reserve(lora, (GraftShape){a.rank, .dims = {out, spec.rank, 1, 1}});
  if (spec.parts[0] > 0)
    adapter->kronecker = reserve(lora, GRAFT_SHAPE(spec.parts[0], spec.parts[1]));
  if (spec.has_magnitudes)
    adapter->magnitudes = reserve(lora, GRAFT_SHAPE(layer->shape.dims[0]));
  if (layer->is_whole)
    adapter->bias = reserve(lora, GRAFT_SHAPE(out));
  if (spec.has_gains)
    adapter->gains = reserve(lora, GRAFT_SHAPE(layer->shape.dims[1]));
  lora->has_magnitudes |= spec.has_magnitudes;
  lora->has_gains |= spec.has_gains;
  g_ptr_array_add(lora->adapters, adapter);
  g_hash_table_insert(lora->by_path, layer->path, adapter);
  for (int share = 1; share < spec.fused.count; share++)
    g_hash_table_insert(lora->by_path, spec.fused.layers[share]->path, adapter);
  return adapter;
}

const GraftAdapter *
graft_lora_find(const GraftLora *lora, const char *path)
{
  return g_hash_table_lookup(lora->by_path, path);
}

GraftShape
graft_adapter_published_shape(const GraftAdapter *adapter, int f)
{
  GraftShape shape = adapter->factors[f].shape;

  if (graft_is_lokr(adapter) && graft_adapter_rank(adapter) > 0)
    return GRAFT_SHAPE(shape.dims[0], graft_shape_elements(shape) / shape.dims[0]);
  return shape;
}

void
graft_lora_set_optimizer(GraftLora *lora, GraftOptimizerKind kind, gboolean averages)
{
  lora->optimizer = graft_optimizer_layout_new(kind, averages, lora->elements);
  for (guint i = 0; i < lora->adapters->len; i++) {
    const GraftAdapter *adapter = lora->adapters->pdata[i];

    GRAFT_FOR_FACTORS (f, adapter)
      graft_optimizer_layout_add(lora->optimizer, adapter->factors[f].offset,
                                 graft_adapter_published_shape(adapter, f));
  }
}

/* Uniform within ±1/√in, as kohya, LyCORIS and OneTrainer have it, so their rates carry over. */
static void
randomise_factor(float *values, GraftFactor factor, GraftRandom rng, gint64 first_draw)
{
  gint64 count = graft_factor_count(factor);
  double bound = sqrt((double) factor.shape.dims[0] / (double) MAX(count, 1));

  for (gint64 k = 0; k < count; k++)
    values[factor.offset + k] =
      (float) (bound * (2 * graft_random_uniform(rng, first_draw + k) - 1));
}

static void
take_factor(float *values, GraftFactor factor, const GraftStoredTensor *stored)
{
  if (stored != NULL)
    graft_stored_expand(stored, 0, graft_factor_count(factor), values + factor.offset);
}

static void
fill_with_ones(float *values, GraftFactor factor)
{
  for (gint64 k = 0; k < graft_factor_count(factor); k++)
    values[factor.offset + k] = 1;
}

/* What starts as zeros is a LoRA's B, and a LoKr's A. */
float *
graft_lora_initial_values(const GraftLora *lora, guint64 seed)
{
  float *values = g_new0(float, lora->elements);

  for (guint i = 0; i < lora->adapters->len; i++) {
    const GraftAdapter *adapter = lora->adapters->pdata[i];
    GraftRandom rng = graft_random(seed, GRAFT_RANDOM_ADAPTER, 0, i);

    if (graft_is_whole(adapter)) {
      take_factor(values, adapter->a, adapter->layer->weight);
      take_factor(values, adapter->bias, adapter->layer->bias);
      continue;
    }
    randomise_factor(values, adapter->kronecker, rng, 0);
    randomise_factor(values, graft_is_lokr(adapter) ? adapter->b : adapter->a, rng,
                     graft_factor_count(adapter->kronecker));
    fill_with_ones(values, adapter->magnitudes);
    fill_with_ones(values, adapter->gains);
  }
  return values;
}

/* Time 0 of this purpose is that of the starting values. */
guint64
graft_lora_dropout_key(const GraftLora *lora, gint64 index, gboolean is_class)
{
  return graft_random(lora->seed, GRAFT_RANDOM_ADAPTER, index + 1, is_class ? 1 : 0).key;
}

gboolean
graft_lora_prevents_stacking(const GraftLora *lora)
{
  for (guint i = 0; lora != NULL && i < lora->adapters->len; i++)
    if (lora->has_gains || lora->has_magnitudes || graft_is_lokr(lora->adapters->pdata[i]))
      return TRUE;
  return FALSE;
}
