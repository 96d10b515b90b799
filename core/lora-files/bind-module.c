#include "lora-files/bind-module.h"

#include "nn/dora-norms.h"

#include <math.h>

#define MAX_RANK 65536

typedef const GraftStoredTensor *const *Tensors;

/* It is 0 by 0 for tensors that do not form a matrix. */
typedef struct {
  gint64 rows, columns;
} Size;

static gboolean
is_lokr(Tensors tensors)
{
  for (GraftLoraRole role = GRAFT_LORA_W2; role < GRAFT_N_LORA_ROLES; role++)
    if (tensors[role] != NULL)
      return TRUE;
  return FALSE;
}

static gboolean
is_usable(const GraftStoredTensor *tensor)
{
  return tensor != NULL && tensor->usable;
}

static gboolean
has_matrix(const GraftStoredTensor *whole, const GraftStoredTensor *up,
           const GraftStoredTensor *down)
{
  return whole != NULL ? whole->usable && up == NULL && down == NULL
                       : is_usable(up) && is_usable(down);
}

static gboolean
is_complete(Tensors tensors)
{
  return has_matrix(tensors[GRAFT_LORA_W2], tensors[GRAFT_LORA_UP], tensors[GRAFT_LORA_DOWN]) &&
         (!is_lokr(tensors) || has_matrix(tensors[GRAFT_LORA_W1], tensors[GRAFT_LORA_W1_UP],
                                          tensors[GRAFT_LORA_W1_DOWN]));
}

static Size
size_of(const GraftStoredTensor *tensor)
{
  gint64 count = graft_shape_elements(tensor->shape);

  return tensor->shape.rank > 0 && count > 0
           ? (Size){tensor->shape.dims[0], count / tensor->shape.dims[0]}
           : (Size){0};
}

/* The size of @whole if there is one, or else of up·down. */
static Size
measure(const GraftStoredTensor *whole, const GraftStoredTensor *up, const GraftStoredTensor *down)
{
  if (whole != NULL)
    return size_of(whole);

  gint64 rank = size_of(down).rows;
  return rank >= 1 && rank <= MAX_RANK && size_of(up).columns == rank
           ? (Size){size_of(up).rows, size_of(down).columns}
           : (Size){0};
}

static Size
small_factor_size(Tensors tensors)
{
  return is_lokr(tensors)
           ? measure(tensors[GRAFT_LORA_W1], tensors[GRAFT_LORA_W1_UP], tensors[GRAFT_LORA_W1_DOWN])
           : (Size){1, 1};
}

static gboolean
divides_into(gint64 whole, gint64 parts, gint64 each)
{
  return parts > 0 && each > 0 && whole % parts == 0 && whole / parts == each;
}

/* A dora_scale of [1, in, …] has a magnitude for each input, and any other one for each output. */
static gboolean
is_by_column(Tensors tensors)
{
  const GraftStoredTensor *tensor = tensors[GRAFT_LORA_MAGNITUDES];

  return tensor != NULL && g_str_has_suffix(tensor->name, ".dora_scale") &&
         size_of(tensor).rows == 1 && size_of(tensor).columns > 1;
}

static GraftModuleFault
check_magnitudes(Tensors tensors, const GraftLoraTarget *target)
{
  const GraftStoredTensor *tensor = tensors[GRAFT_LORA_MAGNITUDES];
  const gint64 *dims = target->layer->shape.dims;

  if (is_lokr(tensors) && !is_by_column(tensors))
    return GRAFT_MODULE_MIXED;
  if (!tensor->usable)
    return GRAFT_MODULE_DAMAGED;
  return graft_shape_elements(tensor->shape) ==
             (is_by_column(tensors) ? dims[1] : graft_lora_target_rows(target))
           ? GRAFT_MODULE_VALID
           : GRAFT_MODULE_MISMATCH;
}

GraftModuleFault
graft_module_check(const GraftLoraModule *module, const GraftLoraTarget *target)
{
  Tensors tensors = module->tensors;
  GraftShape shape = target->layer->shape;
  gint64 rows = shape.dims[0];

  if (!is_complete(tensors))
    return GRAFT_MODULE_INCOMPLETE;

  Size parts = small_factor_size(tensors),
       each = measure(tensors[GRAFT_LORA_W2], tensors[GRAFT_LORA_UP], tensors[GRAFT_LORA_DOWN]);
  if (!divides_into(graft_lora_target_rows(target), parts.rows, each.rows) ||
      !divides_into(graft_shape_elements(shape) / rows, parts.columns, each.columns) ||
      shape.dims[1] % parts.columns != 0)
    return GRAFT_MODULE_MISMATCH;
  if (target->layer->is_tensor && (is_lokr(tensors) || tensors[GRAFT_LORA_MAGNITUDES] != NULL))
    return GRAFT_MODULE_MISMATCH;
  return tensors[GRAFT_LORA_MAGNITUDES] != NULL ? check_magnitudes(tensors, target)
                                                : GRAFT_MODULE_VALID;
}

gboolean
graft_module_is_lokr(const GraftLoraModule *module)
{
  return is_lokr(module->tensors);
}

GraftShape
graft_module_weight_shape(const GraftLoraModule *module)
{
  Tensors tensors = module->tensors;
  const GraftStoredTensor *inner =
    tensors[tensors[GRAFT_LORA_W2] != NULL ? GRAFT_LORA_W2 : GRAFT_LORA_DOWN];

  if (!is_complete(tensors) || inner->shape.rank < 2)
    return GRAFT_SHAPE(0, 0);

  Size parts = small_factor_size(tensors),
       each = measure(tensors[GRAFT_LORA_W2], tensors[GRAFT_LORA_UP], tensors[GRAFT_LORA_DOWN]);
  GraftShape shape = inner->shape;
  gint64 count;

  shape.dims[0] = each.rows;
  return each.rows > 0 && parts.rows > 0 && graft_size_scale(&shape.dims[0], parts.rows) &&
             graft_size_scale(&shape.dims[1], parts.columns) &&
             graft_stored_shape_count(shape, &count)
           ? shape
           : GRAFT_SHAPE(0, 0);
}

/* A module's tensors in fp32. */
typedef struct {
  float *of[GRAFT_N_LORA_ROLES];
} Values;

static void
values_clear(Values *values)
{
  for (GraftLoraRole role = 0; role < GRAFT_N_LORA_ROLES; role++)
    g_free(values->of[role]);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Values, values_clear)

float *
graft_lora_builder_values(GraftLoraBuilder *builder)
{
  return &g_array_index(g_array_set_size(builder->parameters, builder->lora->elements), float, 0);
}

/* A module that is being added to a LoRA. */
typedef struct {
  GraftLoraBuilder *builder;
  Tensors tensors;
  const Values *values;
  float scale;
  guint first; /* the index of its first adapter */
} Source;

/* Adds an adapter of @spec on @target, with any magnitudes that the module has. */
static const GraftAdapter *
add_adapter(const Source *source, const GraftLoraTarget *target, GraftAdapterSpec spec)
{
  const float *magnitudes = source->values->of[GRAFT_LORA_MAGNITUDES];

  spec.scale = source->scale;
  spec.has_gains = is_by_column(source->tensors);
  spec.has_magnitudes = magnitudes != NULL && !spec.has_gains;

  GraftAdapter *adapter = graft_lora_add(source->builder->lora, target->layer, spec);
  float *parameters = graft_lora_builder_values(source->builder);

  adapter->norm = source->builder->norm;
  adapter->first_sibling = source->first;
  for (gint64 i = 0; magnitudes != NULL && i < graft_factor_count(adapter->gains); i++)
    parameters[adapter->gains.offset + i] = magnitudes[i];
  for (gint64 row = 0; magnitudes != NULL && row < graft_factor_count(adapter->magnitudes); row++)
    parameters[adapter->magnitudes.offset + row] = magnitudes[graft_lora_target_row(target, row)];
  return adapter;
}

/* A share of a fused layer takes only those ranks that reach its rows, which undoes a fusing. */
static void
add_low_rank(const Source *source, const GraftLoraTarget *target)
{
  const float *down = source->values->of[GRAFT_LORA_DOWN], *up = source->values->of[GRAFT_LORA_UP];
  gint64 rank = size_of(source->tensors[GRAFT_LORA_DOWN]).rows, rows = target->layer->shape.dims[0],
         kept = 0, width = graft_shape_elements(target->layer->shape) / rows;
  g_autofree gint64 *ranks = g_new0(gint64, rank);

  for (gint64 k = 0; k < rank; k++) {
    gboolean reaches = target->shares == 1;

    for (gint64 row = 0; row < rows && !reaches; row++)
      reaches = up[graft_lora_target_row(target, row) * rank + k] != 0;
    if (reaches)
      ranks[kept++] = k;
  }
  if (kept == 0 && source->tensors[GRAFT_LORA_MAGNITUDES] == NULL)
    return;
  kept = MAX(kept, 1);

  const GraftAdapter *adapter = add_adapter(source, target, (GraftAdapterSpec){.rank = kept});
  float *parameters = graft_lora_builder_values(source->builder);

  for (gint64 k = 0; k < kept; k++)
    memcpy(parameters + adapter->a.offset + k * width, down + ranks[k] * width,
           width * sizeof(float));
  for (gint64 row = 0; row < rows; row++)
    for (gint64 k = 0; k < kept; k++)
      parameters[adapter->b.offset + row * kept + k] =
        up[graft_lora_target_row(target, row) * rank + ranks[k]];
}

/* A weight that is no layer's, such as an embedding's, takes up·down as a difference. */
static void
add_as_difference(const Source *source, const GraftLoraTarget *target)
{
  const float *down = source->values->of[GRAFT_LORA_DOWN], *up = source->values->of[GRAFT_LORA_UP];
  const GraftAdapter *adapter = add_adapter(source, target, (GraftAdapterSpec){0});
  float *to = graft_lora_builder_values(source->builder) + adapter->a.offset;
  Size size = size_of(source->tensors[GRAFT_LORA_DOWN]);

  for (gint64 row = 0; row < target->layer->shape.dims[0]; row++, to += size.columns)
    for (gint64 k = 0; k < size.rows; k++) {
      float factor = source->scale * up[graft_lora_target_row(target, row) * size.rows + k];

      for (gint64 i = 0; i < size.columns; i++)
        to[i] += factor * down[k * size.columns + i];
    }
}

static float
small_factor(Tensors tensors, const Values *values, gint64 row, gint64 column)
{
  gint64 columns = small_factor_size(tensors).columns;
  double sum = 0;

  if (values->of[GRAFT_LORA_W1] != NULL)
    return values->of[GRAFT_LORA_W1][row * columns + column];
  for (gint64 k = 0, rank = size_of(tensors[GRAFT_LORA_W1_DOWN]).rows; k < rank; k++)
    sum += (double) values->of[GRAFT_LORA_W1_UP][row * rank + k] *
           values->of[GRAFT_LORA_W1_DOWN][k * columns + column];
  return (float) sum;
}

/* The rows of a LoKr's large factor. */
static gint64
count_rows(Tensors tensors)
{
  return tensors[tensors[GRAFT_LORA_W2] != NULL ? GRAFT_LORA_W2 : GRAFT_LORA_UP]->shape.dims[0];
}

/* A share of a fused layer takes its own rows of the small factor, unless all stay @fused. */
static void
add_kronecker(const Source *source, const GraftLoraTarget *target, GraftFusedLayers fused)
{
  Tensors tensors = source->tensors;
  const Values *values = source->values;
  gboolean is_whole = tensors[GRAFT_LORA_W2] != NULL;
  Size parts = small_factor_size(tensors);
  GraftAdapterSpec spec = {
    is_whole ? 0 : size_of(tensors[GRAFT_LORA_DOWN]).rows,
    .parts = {fused.count > 0 ? parts.rows : parts.rows / target->shares * target->span,
              parts.columns},
    .fused = fused};
  const GraftAdapter *adapter = add_adapter(source, target, spec);
  gint64 each = count_rows(tensors);
  float *parameters = graft_lora_builder_values(source->builder);

  memcpy(parameters + adapter->a.offset, values->of[is_whole ? GRAFT_LORA_W2 : GRAFT_LORA_DOWN],
         graft_factor_count(adapter->a) * sizeof(float));
  if (!is_whole)
    memcpy(parameters + adapter->b.offset, values->of[GRAFT_LORA_UP],
           graft_factor_count(adapter->b) * sizeof(float));
  for (gint64 row = 0; row < spec.parts[0]; row++) {
    gint64 from = fused.count > 0 ? row : graft_lora_target_row(target, row * each) / each;

    for (gint64 column = 0; column < parts.columns; column++)
      parameters[adapter->kronecker.offset + row * parts.columns + column] =
        small_factor(tensors, values, from, column);
  }
}

/* Empty unless the module is a LoKr whose parts straddle the layers that the file has fused. */
static GraftFusedLayers
find_fusion(Tensors tensors, const GArray *targets)
{
  const GraftLoraTarget *all = &g_array_index(targets, GraftLoraTarget, 0);
  GraftFusedLayers fused = {.count = (int) targets->len, .swapped = all->swapped};

  if (!is_lokr(tensors) ||
      all->layer->shape.dims[0] / all->span / (all->swapped ? 2 : 1) % count_rows(tensors) == 0)
    return (GraftFusedLayers){0};
  for (guint i = 0; i < targets->len; i++)
    fused.layers[all[i].share] = all[i].layer;
  return fused;
}

gboolean
graft_module_add(const GraftLoraModule *module, const GArray *targets, double scale,
                 GraftLoraBuilder *builder)
{
  g_auto(Values) values = {0};
  Source source = {builder, module->tensors, &values, (float) scale, builder->lora->adapters->len};
  GraftFusedLayers fused = find_fusion(module->tensors, targets);

  if (!isfinite((float) scale) || !isfinite((float) (builder->strength * scale)))
    return FALSE;
  for (GraftLoraRole role = 0; role < GRAFT_N_LORA_ROLES; role++)
    if (role != GRAFT_LORA_ALPHA && module->tensors[role] != NULL &&
        (values.of[role] = graft_lora_tensor_values(module->tensors[role])) == NULL)
      return FALSE;
  GRAFT_FOR_ELEMENTS (const GraftLoraTarget, target, targets) {
    if (target->layer->is_tensor)
      add_as_difference(&source, target);
    else if (!is_lokr(module->tensors))
      add_low_rank(&source, target);
    else if (fused.count == 0 || target->share == 0)
      add_kronecker(&source, target, fused);
  }
  return TRUE;
}

/* The first side that is not 1, since files differ in those. */
static gint64
first_side(GraftShape shape)
{
  for (int i = 0; i < shape.rank; i++)
    if (shape.dims[i] != 1)
      return shape.dims[i];
  return 1;
}

GraftModuleFault
graft_difference_add(const GraftStoredTensor *difference, const GraftLoraTarget *target,
                     GraftLoraBuilder *builder)
{
  GraftShape shape = target->layer->shape;
  gint64 rows = shape.dims[0], width = graft_shape_elements(shape) / rows;
  g_autofree float *values = NULL;

  if (!target->layer->is_tensor ||
      graft_shape_elements(difference->shape) != graft_lora_target_rows(target) * width ||
      first_side(difference->shape) != first_side(shape) / target->span * target->shares)
    return GRAFT_MODULE_MISMATCH;
  if ((values = graft_lora_tensor_values(difference)) == NULL)
    return GRAFT_MODULE_DAMAGED;

  const GraftAdapter *adapter = graft_lora_add(builder->lora, target->layer, (GraftAdapterSpec){0});
  float *to = graft_lora_builder_values(builder) + adapter->a.offset;

  for (gint64 row = 0; row < rows; row++)
    memcpy(to + row * width, values + graft_lora_target_row(target, row) * width,
           width * sizeof(float));
  return GRAFT_MODULE_VALID;
}

/* Gains are those of the adapter as it was trained, so the strength comes after them. */
GraftLora *
graft_lora_builder_finish(GraftLoraBuilder *builder)
{
  GraftLora *lora = g_steal_pointer(&builder->lora);

  lora->values = g_array_steal(builder->parameters, NULL);
  graft_lora_norms_to_gains(lora);
  GRAFT_FOR_EACH (GraftAdapter, adapter, lora->adapters) {
    adapter->strength = builder->strength;
    if (graft_is_difference(adapter))
      for (gint64 k = 0; k < graft_factor_count(adapter->a); k++)
        lora->values[adapter->a.offset + k] *= builder->strength;
    else if (!graft_is_dora(adapter) && !graft_is_whole(adapter))
      adapter->scale *= builder->strength;
  }
  return lora;
}
