#include "nn/lora.h"

#include "base/random.h"

#include <math.h>

GraftLayer *
graft_layer_new(const char *path, GraftShape shape)
{
  return g_memdup2(&(GraftLayer){g_strdup(path), shape}, sizeof(GraftLayer));
}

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

const GraftAdapter *
graft_lora_add(GraftLora *lora, const GraftLayer *layer, gint64 rank, float scale)
{
  GraftAdapter *adapter = g_new(GraftAdapter, 1);
  GraftShape a = layer->shape, b = {layer->shape.rank, {layer->shape.dims[0], rank, 1, 1}};

  a.dims[0] = rank;
  adapter->layer = layer;
  adapter->a = reserve(lora, a);
  adapter->b = reserve(lora, b);
  adapter->scale = scale;
  g_ptr_array_add(lora->adapters, adapter);
  g_hash_table_insert(lora->by_path, layer->path, adapter);
  return adapter;
}

const GraftAdapter *
graft_lora_find(const GraftLora *lora, const char *path)
{
  return g_hash_table_lookup(lora->by_path, path);
}

/* A is uniform within ±1/√in, as kohya and OneTrainer have it, so their rates carry over. */
float *
graft_lora_initial_values(const GraftLora *lora, guint64 seed)
{
  float *values = g_new0(float, lora->elements);

  for (guint i = 0; i < lora->adapters->len; i++) {
    const GraftFactor *a = &((const GraftAdapter *) lora->adapters->pdata[i])->a;
    GraftRandom stream = graft_random(seed, GRAFT_DRAW_ADAPTER, 0, i);
    gint64 count = graft_shape_elements(a->shape);
    double bound = sqrt((double) a->shape.dims[0] / (double) count);

    for (gint64 k = 0; k < count; k++)
      values[a->offset + k] = (float) (bound * (2 * graft_random_uniform(stream, k) - 1));
  }
  return values;
}
