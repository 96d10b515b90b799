#include "lora-tools/sum.h"

#include "base/format.h"
#include "base/host.h"
#include "base/thread-pool.h"
#include "lora-tools/blocks.h"

#include <math.h>

/* What the inputs do to one layer. */
typedef struct {
  const GraftLoraInput *input; /* the first that has it */
  const GraftLoraModule *module;
  char *block;
  double strength;    /* of its block */
  gboolean is_copied; /* it keeps its tensors, so that a DoRA or a LoKr stays one */
  GraftChange change;
  double whole, lost; /* squared norms */
  GError *error;
} Layer;

static void
layer_clear(gpointer data)
{
  Layer *layer = data;

  graft_change_clear(&layer->change);
  g_clear_error(&layer->error);
  g_free(layer->block);
}

#define FOR_INPUTS(input, sum)                                      \
  for (GraftLoraInput *const *input##_at = (sum)->inputs, *(input); \
       input##_at < (sum)->inputs + (sum)->count && ((input) = *input##_at) != NULL; input##_at++)

static gboolean
have_same_size(const GraftLoraModule *first, const GraftLoraModule *second)
{
  GraftShape a = graft_module_weight_shape(first), b = graft_module_weight_shape(second);
  return a.dims[0] == b.dims[0] && graft_shape_elements(a) == graft_shape_elements(b);
}

static gboolean
list_layers(const GraftLoraSum *sum, GArray *layers, GError **error)
{
  g_autoptr(GHashTable) places = g_hash_table_new(g_str_hash, g_str_equal);

  FOR_INPUTS(input, sum)
  {
    GRAFT_FOR_EACH (const GraftLoraModule, module, input->file->modules) {
      const GraftLoraInput *other = g_hash_table_lookup(places, module->name);

      if (other == NULL) {
        Layer layer = {input, module, .block = graft_lora_input_block(input, module)};

        g_array_append_val(layers, layer);
        g_hash_table_insert(places, module->name, input);
      } else if (!have_same_size(module, graft_lora_file_module(other->file, module->name))) {
        return graft_refuse(error,
                            _("“%s” and “%s” are for different models, since “%s” differs in size. "
                              "Choose LoRAs for one model."),
                            other->file->path, input->file->path, module->name);
      }
    }
  }
  return TRUE;
}

/* A tensor outside the modules is in the block that its key names, or else in "other". */
static GHashTable *
weigh_blocks(const GraftLoraSum *sum, GArray *layers, GError **error)
{
  g_autoptr(GHashTable) blocks = g_hash_table_new(g_str_hash, g_str_equal);

  GRAFT_FOR_ELEMENTS (const Layer, layer, layers)
    g_hash_table_add(blocks, layer->block);
  FOR_INPUTS(input, sum)
  if (input->loose->len > 0)
    g_hash_table_add(blocks, GRAFT_OTHER_BLOCK);

  GHashTable *strengths = graft_blocks_parse(sum->blocks, blocks, error);
  for (guint i = 0; strengths != NULL && i < layers->len; i++) {
    Layer *layer = &g_array_index(layers, Layer, i);

    layer->strength = *(double *) g_hash_table_lookup(strengths, layer->block);
  }
  return strengths;
}

/* The rank of the exact sum; 0 if nothing is left of the layer. */
static gint64
count_rank(const GraftLoraSum *sum, const Layer *layer)
{
  GraftShape shape = graft_module_weight_shape(layer->module);
  gint64 side = MIN(shape.dims[0], graft_shape_elements(shape) / shape.dims[0]), rank = 0;

  FOR_INPUTS(input, sum)
  {
    const GraftLoraModule *module = graft_lora_file_module(input->file, layer->module->name);

    if (module != NULL && input->strength * layer->strength != 0)
      rank += graft_module_is_plain(module) ? graft_lora_module_rank(module) : side;
  }
  return MIN(rank, side);
}

/* Drops the layers without strength, decides which are copied, and checks that the rest can be
 * computed. */
static gboolean
plan(const GraftLoraSum *sum, GArray *layers, gboolean writes, GError **error)
{
  gboolean computes = FALSE;
  double bytes = 0;

  for (guint i = layers->len; i-- > 0;) {
    Layer *layer = &g_array_index(layers, Layer, i);
    GraftShape shape = graft_module_weight_shape(layer->module);
    gint64 rank = count_rank(sum, layer), columns = graft_shape_elements(shape) / shape.dims[0];
    gboolean is_scaled_dora = layer->module->tensors[GRAFT_LORA_MAGNITUDES] != NULL &&
                              layer->input->strength * layer->strength != 1;

    layer->is_copied = !sum->flattens && sum->rank == 0 && sum->count == 1 && !is_scaled_dora;
    if (rank == 0) {
      g_array_remove_index(layers, i);
    } else if (!layer->is_copied) {
      computes = TRUE;
      bytes += (double) (sum->rank > 0 ? MIN(rank, sum->rank) : rank) *
               (double) (shape.dims[0] + columns) * sizeof(float);
    }
  }
  if (layers->len == 0)
    return graft_refuse(error, _("With these strengths, no layer is left. Raise one of them."));
  FOR_INPUTS(input, sum)
  if (computes && !graft_lora_input_check_base(input, error))
    return FALSE;
  return !writes || bytes <= (double) graft_host_free_memory() ||
         graft_refuse_option(error, "rank",
                             _("The result would take %s, which is more than the free memory. Give "
                               "it a lower --rank."),
                             graft_format_bytes((guint64) bytes).text);
}

static void
compute_layer(const GraftLoraSum *sum, Layer *layer)
{
  if (layer->is_copied && layer->module->tensors[GRAFT_LORA_MAGNITUDES] != NULL &&
      !graft_lora_input_check_base(layer->input, NULL)) {
    layer->whole = NAN;
    return;
  }
  FOR_INPUTS(input, sum)
  {
    const GraftLoraModule *module = graft_lora_file_module(input->file, layer->module->name);
    double strength = input->strength * layer->strength;

    if (module != NULL && strength != 0 &&
        !graft_lora_input_add(input, module, strength, &layer->change, &layer->error))
      return;
  }
  if (layer->is_copied) {
    layer->whole = graft_change_measure(&layer->change);
    graft_change_clear(&layer->change);
  }
  if (layer->is_copied
        ? !isfinite(layer->whole)
        : !graft_change_reduce(&layer->change, sum->rank, &layer->whole, &layer->lost))
    (void) graft_refuse(&layer->error, _("The values of “%s” overflow. Lower the strengths."),
                        layer->module->name);
}

typedef struct {
  const GraftLoraSum *sum;
  Layer *layers;
} Batch;

static void
compute_layers(const void *data, gint64 begin, gint64 end, int thread)
{
  const Batch *batch = data;

  for (gint64 i = begin; i < end; i++)
    compute_layer(batch->sum, &batch->layers[i]);
}

/* One factor takes the strength, and the scale too unless an alpha states it. */
static gboolean
copy_layer(const Layer *layer, GraftLoraFile *result, GError **error)
{
  const GraftStoredTensor *const *tensors = layer->module->tensors;
  GraftLoraRole scaled = tensors[GRAFT_LORA_W1] != NULL      ? GRAFT_LORA_W1
                         : tensors[GRAFT_LORA_W1_UP] != NULL ? GRAFT_LORA_W1_UP
                                                             : GRAFT_LORA_UP;
  double scale =
    layer->input->strength * layer->strength *
    (tensors[GRAFT_LORA_ALPHA] != NULL ? 1 : graft_lora_input_scale(layer->input, layer->module));

  for (GraftLoraRole role = 0; role < GRAFT_N_LORA_ROLES; role++)
    if (tensors[role] != NULL &&
        !graft_lora_file_add_scaled(result, tensors[role], role == scaled ? scale : 1))
      return graft_refuse_damaged_lora(error, layer->input->file, layer->module->name);
  return TRUE;
}

/* With the endings that the first input has, or else those of its layout. */
static void
write_layer(const GraftLoraInput *first, const Layer *layer, GraftLoraFile *result)
{
  const GraftLoraModule *own = graft_lora_file_module(first->file, layer->module->name);
  const GraftLoraModule *like = own != NULL ? own : first->file->modules->pdata[0];
  const GraftChange *change = &layer->change;
  const char *name = layer->module->name;
  gboolean kohya = first->style == GRAFT_KEYS_KOHYA;
  const char *down = kohya ? ".lora_down.weight" : ".lora_A.weight",
             *up = kohya ? ".lora_up.weight" : ".lora_B.weight";
  GraftShape a = graft_module_weight_shape(layer->module);

  if (!graft_module_is_lokr(like)) {
    down = like->tensors[GRAFT_LORA_DOWN]->name + strlen(like->name);
    up = like->tensors[GRAFT_LORA_UP]->name + strlen(like->name);
  }
  a.dims[0] = change->rank;
  memcpy(graft_lora_file_add(result, name, down, a), change->down,
         change->rank * change->columns * sizeof(float));
  graft_change_copy_up(
    change,
    graft_lora_file_add(result, name, up,
                        (GraftShape){a.rank, .dims = {change->rows, change->rank, 1, 1, 1, 1}}));
  if (kohya || like->tensors[GRAFT_LORA_ALPHA] != NULL)
    *graft_lora_file_add(result, name, ".alpha", (GraftShape){0}) = (float) change->rank;
}

/* A thread holds all of a DoRA's or a LoKr's change, and may copy it once. 0 if there is no room.
 */
static guint
count_threads(const GraftLoraSum *sum)
{
  guint64 bytes = 1;

  FOR_INPUTS(input, sum)
  GRAFT_FOR_EACH (const GraftLoraModule, module, input->file->modules)
    if (!graft_module_is_plain(module))
      bytes =
        MAX(bytes, 2 * sizeof(float) * graft_shape_elements(graft_module_weight_shape(module)));
  return MIN(graft_host_free_memory() / bytes, (guint64) graft_host_cpu_count());
}

static gboolean
compute(const GraftLoraSum *sum, GArray *layers, GraftLoraFile *result,
        const GraftProgress *progress, GError **error)
{
  guint threads = count_threads(sum), size = 8 * threads;

  if (threads == 0)
    return graft_refuse(
      error, _("A layer of “%s” is too large for the free memory. Close other programs."),
      sum->inputs[0]->file->path);

  GraftThreadPool *pool = graft_thread_pool_new((int) threads);
  gboolean ok = TRUE;

  for (guint first = 0; ok && first < layers->len; first += size) {
    Batch batch = {sum, &g_array_index(layers, Layer, first)};
    guint count = MIN(size, layers->len - first);

    ok = graft_progress_report(progress, GRAFT_PHASE_COMPUTING_LAYERS, first, layers->len, NULL,
                               error);
    if (ok)
      graft_thread_pool_run(pool, count, 1, compute_layers, &batch);
    for (Layer *layer = batch.layers; ok && layer < batch.layers + count; layer++) {
      if (layer->error != NULL)
        ok = graft_propagate(error, layer->error);
      else if (result != NULL && layer->is_copied)
        ok = copy_layer(layer, result, error);
      else if (result != NULL)
        write_layer(sum->inputs[0], layer, result);
      graft_change_clear(&layer->change);
    }
  }
  graft_thread_pool_free(pool);
  return ok;
}

static gboolean
add_difference(GraftLoraFile *result, const GraftStoredTensor *tensor, double strength)
{
  const GraftStoredTensor *present = graft_lora_file_tensor(result, tensor->name);
  gint64 count = graft_shape_elements(tensor->shape);

  if (present == NULL)
    return graft_lora_file_add_scaled(result, tensor, strength);

  g_autofree float *before = graft_lora_tensor_values(present);
  g_autofree float *values = graft_lora_tensor_values(tensor);
  if (before == NULL || values == NULL || graft_shape_elements(present->shape) != count)
    return FALSE;

  float *to = graft_lora_file_add(result, tensor->name, "", present->shape);
  for (gint64 i = 0; i < count; i++)
    to[i] = (float) (before[i] + strength * values[i]);
  return TRUE;
}

/* Differences add up. Of an embedding the first stays, and a layer that is trained in full can be
 * neither added nor scaled. */
static gboolean
add_loose(const GraftLoraSum *sum, GHashTable *strengths, GraftLoraFile *result, GError **error)
{
  FOR_INPUTS(input, sum)
  {
    GRAFT_FOR_EACH (const GraftStoredTensor, tensor, input->loose) {
      g_autofree char *block = graft_block_of(tensor->name);
      const double *of_block = g_hash_table_lookup(
        strengths, g_hash_table_contains(strengths, block) ? block : GRAFT_OTHER_BLOCK);
      double strength = input->strength * *of_block;
      gboolean adds = graft_lora_key_is_difference(tensor->name);

      if (!adds && !graft_lora_key_is_ignored(tensor->name) && (sum->count > 1 || strength != 1))
        return graft_refuse(error,
                            _("In “%s”, “%s” is not part of a plain LoRA. Use a plain LoRA."),
                            input->file->path, tensor->name);
      if (adds ? strength != 0 && !add_difference(result, tensor, strength)
               : graft_lora_file_tensor(result, tensor->name) == NULL &&
                   !graft_lora_file_add_scaled(result, tensor, 1))
        return graft_refuse_damaged_lora(error, input->file, tensor->name);
    }
  }
  return TRUE;
}

static void
block_clear(gpointer block)
{
  g_free(((GraftLoraBlock *) block)->name);
}

/* Block 2 comes before block 10. */
static int
compare_blocks(gconstpointer first, gconstpointer second)
{
  return strverscmp(((const Layer *) first)->block, ((const Layer *) second)->block);
}

static GArray *
list_blocks(GArray *layers)
{
  GArray *blocks = g_array_new(FALSE, FALSE, sizeof(GraftLoraBlock));

  g_array_set_clear_func(blocks, block_clear);
  g_array_sort(layers, compare_blocks);
  for (const Layer *layer = &g_array_index(layers, Layer, 0), *end = layer + layers->len;
       layer < end;) {
    GraftLoraBlock block = {.name = g_strdup(layer->block)};
    double whole = 0, lost = 0;

    for (; layer < end && g_str_equal(layer->block, block.name); layer++, block.layers++) {
      whole += layer->whole;
      lost += layer->lost;
    }
    block.norm = sqrt(whole - lost);
    block.lost = sqrt(lost);
    g_array_append_val(blocks, block);
  }
  return blocks;
}

GArray *
graft_lora_sum(const GraftLoraSum *sum, GraftLoraFile *result, const GraftProgress *progress,
               GError **error)
{
  g_autoptr(GArray) layers = g_array_new(FALSE, FALSE, sizeof(Layer));

  g_array_set_clear_func(layers, layer_clear);
  if (!list_layers(sum, layers, error))
    return NULL;

  g_autoptr(GHashTable) strengths = weigh_blocks(sum, layers, error);
  return strengths != NULL && plan(sum, layers, result != NULL, error) &&
             (result == NULL || add_loose(sum, strengths, result, error)) &&
             compute(sum, layers, result, progress, error)
           ? list_blocks(layers)
           : NULL;
}
