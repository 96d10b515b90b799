/* Writing LoRA files. */
#include "lora-files/lora-file.h"

#include "base/format.h"
#include "build-config.h"
#include "lora-files/native-layout.h"
#include "nn/dora-norms.h"
#include "options/preset.h"
#include "runtime/dora-magnitudes.h"

#include <math.h>

/* An adapter on its way out. */
typedef struct {
  const GraftAdapter *adapter;
  const float *values; /* its parameter buffer */
  double alpha;
  char *name;
  GraftLoraTarget target;
} Entry;

static void
entry_clear(gpointer entry)
{
  g_free(((Entry *) entry)->name);
}

static gint64
rank_of(const Entry *entry)
{
  return entry->adapter->a.shape.dims[0];
}

static float *
add_zeros(GraftTensorWriter *file, GraftShape shape, const char *name, const char *ending)
{
  g_autofree char *key = g_strconcat(name, ending, NULL);
  return memset(graft_tensor_writer_add_new(file, shape, key), 0,
                graft_shape_elements(shape) * sizeof(float));
}

static void
add_factor(GraftTensorWriter *file, const Entry *entry, const GraftFactor *factor, float scale,
           const char *ending)
{
  GraftShape shape =
    graft_adapter_published_shape(entry->adapter, (int) (factor - entry->adapter->factors));
  float *values = add_zeros(file, shape, entry->name, ending);

  for (gint64 i = 0; i < graft_factor_count(*factor); i++)
    values[i] = scale * entry->values[factor->offset + i];
}

/* Loaders apply an alpha only beside a rank, so without either the small factor takes the scale. */
static void
add_lokr(GraftTensorWriter *file, const Entry *entry, gboolean kohya)
{
  const GraftAdapter *adapter = entry->adapter;
  gint64 rank = graft_adapter_rank(adapter);
  gboolean has_alpha = kohya && rank > 0;

  add_factor(file, entry, &adapter->kronecker, has_alpha ? 1 : adapter->scale, ".lokr_w1");
  if (rank > 0)
    add_factor(file, entry, &adapter->b, 1, ".lokr_w2_a");
  add_factor(file, entry, &adapter->a, 1, rank > 0 ? ".lokr_w2_b" : ".lokr_w2");
  if (has_alpha)
    *add_zeros(file, (GraftShape){0}, entry->name, ".alpha") = (float) entry->alpha;
}

/* ComfyUI tells by the shape that they belong to rows. peft has a convolution's as an image. */
static void
add_magnitudes(GraftTensorWriter *file, const Entry *entry, gboolean kohya)
{
  GraftFactor factor = entry->adapter->magnitudes;
  GraftShape shape = {entry->adapter->layer->shape.rank, .dims = {factor.shape.dims[0], 1, 1, 1}};

  if (!kohya)
    shape = shape.rank == 4 ? GRAFT_SHAPE(1, shape.dims[0], 1, 1) : factor.shape;

  float *to = add_zeros(file, shape, entry->name, kohya ? ".dora_scale" : ".lora_magnitude_vector");
  for (gint64 row = 0; row < factor.shape.dims[0]; row++)
    to[graft_lora_target_row(&entry->target, row)] = entry->values[factor.offset + row];
}

/* The entry's values have the lengths of columns in place of its gains. */
static void
add_column_lengths(GraftTensorWriter *file, const Entry *entry)
{
  GraftFactor factor = entry->adapter->gains;
  GraftShape shape = {entry->adapter->layer->shape.rank, .dims = {1, factor.shape.dims[0], 1, 1}};

  graft_tensor_writer_add(file, shape, entry->values + factor.offset, "%s.dora_scale", entry->name);
}

/* One tensor of the file from the differences on its shares. A key has its layer's name, unless the
 * tensor belongs to none. */
static void
add_difference(GraftTensorWriter *file, const GPtrArray *shares)
{
  const Entry *first = shares->pdata[0];
  const char *dot = strrchr(first->name, '.');
  gboolean has_layer = g_strv_contains(GRAFT_STRINGS(".weight", ".scale", ".bias"), dot);
  g_autofree char *name =
    has_layer ? g_strndup(first->name, dot - first->name) : g_strdup(first->name);
  GraftShape shape = first->adapter->a.shape;
  gint64 rows = shape.dims[0], width = graft_shape_elements(shape) / rows;

  shape.dims[0] *= first->target.shares;

  float *to = add_zeros(file, shape, name, g_str_equal(dot, ".bias") ? ".diff_b" : ".diff");
  for (guint i = 0; i < shares->len; i++) {
    const Entry *entry = shares->pdata[i];

    for (gint64 row = 0; row < rows; row++)
      memcpy(to + graft_lora_target_row(&entry->target, row) * width,
             entry->values + entry->adapter->a.offset + row * width, width * sizeof(float));
  }
}

/* One layer of the file from the adapters on its shares. Their As lie one below the other, and
 * their Bs along the diagonal, so that each share changes exactly as it did alone. Outside kohya's
 * layout some loaders ignore an alpha and others refuse one, so B takes the scale. */
static void
add_low_rank(GraftTensorWriter *file, const GPtrArray *shares, gboolean kohya)
{
  const Entry *first = shares->pdata[0];
  GraftShape a = first->adapter->a.shape, b = first->adapter->b.shape;
  gint64 rows = b.dims[0], width = graft_shape_elements(a) / a.dims[0], rank = 0;

  for (guint i = 0; i < shares->len; i++)
    rank += rank_of(shares->pdata[i]);
  a.dims[0] = b.dims[1] = rank;
  b.dims[0] *= first->target.shares;

  float *down = add_zeros(file, a, first->name, kohya ? ".lora_down.weight" : ".lora_A.weight");
  float *up = add_zeros(file, b, first->name, kohya ? ".lora_up.weight" : ".lora_B.weight");
  if (kohya)
    *add_zeros(file, (GraftShape){0}, first->name, ".alpha") =
      (float) (first->alpha * ((double) rank / (double) rank_of(first)));

  for (guint i = 0; i < shares->len; i++) {
    const Entry *entry = shares->pdata[i];
    const float *from = entry->values + entry->adapter->b.offset;
    float ratio = !kohya  ? entry->adapter->scale
                  : i > 0 ? entry->adapter->scale / first->adapter->scale
                          : 1;

    memcpy(down, entry->values + entry->adapter->a.offset, rank_of(entry) * width * sizeof(float));
    for (gint64 row = 0; row < rows; row++)
      for (gint64 k = 0; k < rank_of(entry); k++)
        up[graft_lora_target_row(&entry->target, row) * rank + k] = ratio * *from++;
    down += rank_of(entry) * width;
    up += rank_of(entry);
  }
}

static void
add_shared(GraftTensorWriter *file, GArray *entries, gboolean kohya)
{
  g_autoptr(GHashTable) written = g_hash_table_new(g_str_hash, g_str_equal);

  for (guint i = 0; i < entries->len; i++) {
    const Entry *first = &g_array_index(entries, Entry, i);
    g_autoptr(GPtrArray) shares = g_ptr_array_new();

    if (graft_is_lokr(first->adapter) || !g_hash_table_add(written, first->name))
      continue;
    for (guint k = i; k < entries->len && (int) shares->len < first->target.shares; k++)
      if (g_str_equal(g_array_index(entries, Entry, k).name, first->name))
        g_ptr_array_add(shares, &g_array_index(entries, Entry, k));
    if (graft_is_difference(first->adapter))
      add_difference(file, shares);
    else
      add_low_rank(file, shares, kohya);
  }
}

/* The tools that look for trigger words read kohya's count of the tags in each folder. */
static void
list_trigger(GraftTensorWriter *file, const GraftSetup *setup)
{
  g_autoptr(json_t) counts = json_pack("{s:{s:I}}", "pictures", setup->options->trigger,
                                       (json_int_t) setup->data.main->items->len);
  g_autofree char *text = graft_json_to_text(counts);

  graft_tensor_writer_set(file, "ss_tag_frequency", "%s", text);
}

static void
describe(GraftTensorWriter *file, const GraftSetup *setup, double alpha, int step)
{
  const GraftOptions *options = setup->options;
  g_autofree char *recipe = graft_preset_recipe(options);
  g_autofree char *base = g_path_get_basename(options->model);

  setup->model->family->describe_lora(setup->model, file);
  graft_tensor_writer_set(file, "format", "pt");
  graft_tensor_writer_set(file, "modelspec.sai_model_spec", "1.0.0");
  graft_tensor_writer_set(file, "modelspec.implementation", "diffusers");
  graft_tensor_writer_set(file, "modelspec.title", "%s", options->name);
  graft_tensor_writer_set(file, "modelspec.resolution", "%dx%d", options->resolution,
                          options->resolution);
  if (options->trigger != NULL)
    graft_tensor_writer_set(file, "modelspec.trigger_phrase", "%s", options->trigger);
  if (options->trigger != NULL && setup->model->family->lora.lists_tags)
    list_trigger(file, setup);
  graft_tensor_writer_set(file, "ss_output_name", "%s", options->name);
  graft_tensor_writer_set(file, "ss_sd_model_name", "%s", base);
  graft_tensor_writer_set(file, "ss_network_module", "%s",
                          options->adapter == GRAFT_ADAPTER_LORA ? "networks.lora"
                                                                 : "lycoris.kohya");
  graft_tensor_writer_set(file, "ss_network_dim", "%d", options->rank);
  graft_tensor_writer_set(file, "ss_network_alpha", "%s", graft_format_double(alpha).text);
  graft_tensor_writer_set(file, "ss_steps", "%d", step);
  graft_tensor_writer_set(file, "graft.version", "%s", GRAFT_VERSION);
  graft_tensor_writer_set(file, "graft.recipe", "%s", recipe);
  if (setup->task->describe_lora != NULL)
    setup->task->describe_lora(setup, file);
}

gboolean
graft_lora_has_kohya_layout(const GraftOptions *options, const GraftModel *model)
{
  if (options->layout != GRAFT_LAYOUT_AUTO)
    return options->layout == GRAFT_LAYOUT_KOHYA;
  return model->family->lora.prefers_kohya || options->adapter == GRAFT_ADAPTER_DORA;
}

const GraftLayer *
graft_lora_find_native_only(const GraftSetup *setup)
{
  const GraftLora *carried = setup->extras.carried; /* --layers offers none of them */

  for (guint i = 0; carried != NULL && i < carried->adapters->len; i++) {
    const GraftAdapter *adapter = carried->adapters->pdata[i];

    if (!graft_is_difference(adapter) && graft_layer_is_native_only(setup->model, adapter->layer))
      return adapter->layer;
  }
  return NULL;
}

gboolean
graft_adapter_needs_comfy_name(const GraftModel *model, const GraftAdapter *adapter)
{
  return graft_is_difference(adapter) || adapter->fused.count > 0 ||
         graft_layer_network(model, adapter->layer)->kohya_prefix == NULL;
}

/* Names @entry as its layout does, or as ComfyUI must have it to make the same change. diffusers
 * takes a file's names to be of one kind, so where one layer needs its native name, all are
 * @native. */
static char *
choose_name(const GraftSetup *setup, Entry *entry, gboolean kohya, gboolean native)
{
  const GraftModel *model = setup->model;
  const GraftLayer *layer = entry->adapter->layer;
  gboolean is_lokr = graft_is_lokr(entry->adapter),
           is_native_only = graft_layer_is_native_only(model, layer);
  g_autofree char *comfy = graft_lora_comfy_name(model, layer, &entry->target);

  if (graft_adapter_needs_comfy_name(model, entry->adapter) ||
      (native && (is_native_only || !is_lokr)))
    return g_steal_pointer(&comfy);
  if (!kohya)
    return graft_lora_diffusers_name(model, layer, &entry->target);
  /* Under diffusers' name, ComfyUI swaps the halves of a layer's change, but not its magnitudes. */
  if (setup->options->adapter == GRAFT_ADAPTER_LORA || is_native_only ||
      (entry->target.swapped && !is_lokr))
    return graft_lora_kohya_name(model, layer, &entry->target);
  return graft_lora_unfused_name(model, layer, &entry->target);
}

static void
add_entries(GArray *entries, const GraftSetup *setup, const GraftLora *lora, const float *values,
            gboolean kohya)
{
  const GraftOptions *options = setup->options;
  gboolean native =
    !kohya && options->layout == GRAFT_LAYOUT_AUTO && graft_lora_find_native_only(setup) != NULL;

  for (guint i = 0; i < lora->adapters->len; i++) {
    const GraftAdapter *adapter = lora->adapters->pdata[i];
    Entry entry = {adapter, values, .alpha = options->alpha};

    if (lora != setup->lora || rank_of(&entry) != options->rank ||
        adapter->scale != (float) (options->alpha / options->rank))
      entry.alpha = adapter->scale * (double) rank_of(&entry);
    entry.name = choose_name(setup, &entry, kohya, native);
    g_array_append_val(entries, entry);
  }
}

static void
add_tensors(GraftTensorWriter *file, GArray *entries, gboolean kohya)
{
  add_shared(file, entries, kohya);
  for (guint i = 0; i < entries->len; i++) {
    const Entry *entry = &g_array_index(entries, Entry, i);

    if (graft_is_lokr(entry->adapter))
      add_lokr(file, entry, kohya);
    if (graft_is_dora(entry->adapter))
      add_magnitudes(file, entry, kohya);
    if (graft_has_gains(entry->adapter))
      add_column_lengths(file, entry);
  }
}

gboolean
graft_checkpoint_save_lora(const GraftSetup *setup, int step, const char *path, GError **error)
{
  const GraftOptions *options = setup->options;
  const GraftLora *lora = setup->lora, *carried = setup->extras.carried;
  gboolean kohya = graft_lora_has_kohya_layout(options, setup->model);
  gboolean rebases = kohya && lora->has_magnitudes;
  g_autoptr(GraftTensorWriter) file = graft_tensor_writer_new();
  g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(Entry));
  g_autofree float *values = g_new(float, lora->elements);
  g_autofree float *kept =
    carried != NULL ? g_memdup2(carried->values, carried->elements * sizeof(float)) : NULL;

  if (!graft_engine_read_slot(setup->pipeline->engine, graft_lora_result_slot(lora), values,
                              error) ||
      (rebases && !graft_magnitudes_rebase(setup->pipeline, values, error)))
    return FALSE;
  for (gint64 i = 0; i < lora->elements; i++)
    if (!isfinite(values[i]))
      return graft_fail(
        error, _("The adapter has overflowed, so “%s” was not written. Lower --learning-rate."),
        path);

  graft_lora_gains_to_norms(lora, values);
  if (carried != NULL)
    graft_lora_gains_to_norms(carried, kept);
  if (lora->has_gains && setup->device->gpu >= 0) /* that read weights which only the GPU needs */
    graft_network_evict(setup->model->denoiser);

  g_array_set_clear_func(entries, entry_clear);
  if (graft_has_native_layout(setup->model)) {
    graft_native_layout_write(file, setup->model, lora, values);
    if (carried != NULL)
      graft_native_layout_write(file, setup->model, carried, kept);
  } else {
    add_entries(entries, setup, lora, values, kohya);
    if (carried != NULL)
      add_entries(entries, setup, carried, kept, kohya);
    add_tensors(file, entries, kohya);
  }
  describe(file, setup, kohya ? options->alpha : options->rank, step);
  if (rebases || (kohya && carried != NULL && carried->has_magnitudes))
    graft_tensor_writer_set(file, GRAFT_MAGNITUDES_KEY, "%s", GRAFT_MAGNITUDES_OVER_BASE);
  return graft_tensor_writer_save(file, path, error);
}
