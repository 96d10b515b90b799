#include "lora-files/export.h"

#include "lora-files/expert-files.h"
#include "lora-files/native-layout.h"
#include "nn/dora-norms.h"

/* An adapter, and where the file has it. */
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

static void
add_factor(GraftLoraFile *file, const Entry *entry, const GraftFactor *factor, float scale,
           const char *ending)
{
  GraftShape shape =
    graft_adapter_published_shape(entry->adapter, (int) (factor - entry->adapter->factors));
  float *values = graft_lora_file_add(file, entry->name, ending, shape);

  for (gint64 i = 0; i < graft_factor_count(*factor); i++)
    values[i] = scale * entry->values[factor->offset + i];
}

/* Loaders apply an alpha only beside a rank, so without either the small factor takes the scale. */
static void
add_lokr(GraftLoraFile *file, const Entry *entry, gboolean kohya)
{
  const GraftAdapter *adapter = entry->adapter;
  gint64 rank = graft_adapter_rank(adapter);
  gboolean has_alpha = kohya && rank > 0;

  add_factor(file, entry, &adapter->kronecker, has_alpha ? 1 : adapter->scale, ".lokr_w1");
  if (rank > 0)
    add_factor(file, entry, &adapter->b, 1, ".lokr_w2_a");
  add_factor(file, entry, &adapter->a, 1, rank > 0 ? ".lokr_w2_b" : ".lokr_w2");
  if (has_alpha)
    *graft_lora_file_add(file, entry->name, ".alpha", (GraftShape){0}) = (float) entry->alpha;
}

/* ComfyUI tells by the shape that they belong to rows. peft's are [1, out, 1, 1] in a conv. */
static void
add_magnitudes(GraftLoraFile *file, const Entry *entry, gboolean kohya)
{
  GraftFactor factor = entry->adapter->magnitudes;
  GraftShape shape = {entry->adapter->layer->shape.rank, .dims = {factor.shape.dims[0], 1, 1, 1}};

  if (!kohya)
    shape = shape.rank == 4 ? GRAFT_SHAPE(1, shape.dims[0], 1, 1) : factor.shape;

  float *to =
    graft_lora_file_add(file, entry->name, kohya ? ".dora_scale" : ".lora_magnitude_vector", shape);
  for (gint64 row = 0; row < factor.shape.dims[0]; row++)
    to[graft_lora_target_row(&entry->target, row)] = entry->values[factor.offset + row];
}

/* The entry's values have the norms of columns in place of its gains. */
static void
add_column_norms(GraftLoraFile *file, const Entry *entry)
{
  GraftFactor factor = entry->adapter->gains;
  GraftShape shape = {entry->adapter->layer->shape.rank, .dims = {1, factor.shape.dims[0], 1, 1}};

  memcpy(graft_lora_file_add(file, entry->name, ".dora_scale", shape),
         entry->values + factor.offset, graft_factor_count(factor) * sizeof(float));
}

/* One tensor of the file from the differences on its shares. A key has its layer's name, unless the
 * tensor belongs to none. */
static void
add_difference(GraftLoraFile *file, const GPtrArray *shares)
{
  const Entry *first = shares->pdata[0];
  const char *dot = strrchr(first->name, '.');
  gboolean has_layer = g_strv_contains(GRAFT_STRINGS(".weight", ".scale", ".bias"), dot);
  g_autofree char *name =
    has_layer ? g_strndup(first->name, dot - first->name) : g_strdup(first->name);
  GraftShape shape = first->adapter->a.shape;
  gint64 width = graft_shape_elements(shape) / shape.dims[0];

  shape.dims[0] = graft_lora_target_rows(&first->target);

  float *to =
    graft_lora_file_add(file, name, g_str_equal(dot, ".bias") ? ".diff_b" : ".diff", shape);
  GRAFT_FOR_EACH (const Entry, entry, shares)
    for (gint64 row = 0; row < entry->adapter->a.shape.dims[0]; row++)
      memcpy(to + graft_lora_target_row(&entry->target, row) * width,
             entry->values + entry->adapter->a.offset + row * width, width * sizeof(float));
}

/* One layer of the file from the adapters on its shares. Their As lie one below the other, and
 * their Bs along the diagonal, so that each share changes exactly as it did alone. Outside kohya's
 * layout some loaders ignore an alpha and others refuse one, so B takes the scale. */
static void
add_low_rank(GraftLoraFile *file, const GPtrArray *shares, gboolean kohya)
{
  const Entry *first = shares->pdata[0];
  GraftShape a = first->adapter->a.shape, b = first->adapter->b.shape;
  gint64 width = graft_shape_elements(a) / a.dims[0], rank = 0;

  GRAFT_FOR_EACH (const Entry, entry, shares)
    rank += rank_of(entry);
  a.dims[0] = b.dims[1] = rank;
  b.dims[0] = graft_lora_target_rows(&first->target);

  float *down =
    graft_lora_file_add(file, first->name, kohya ? ".lora_down.weight" : ".lora_A.weight", a);
  float *up =
    graft_lora_file_add(file, first->name, kohya ? ".lora_up.weight" : ".lora_B.weight", b);
  if (kohya)
    *graft_lora_file_add(file, first->name, ".alpha", (GraftShape){0}) =
      (float) (first->alpha * ((double) rank / (double) rank_of(first)));

  GRAFT_FOR_EACH (const Entry, entry, shares) {
    const float *from = entry->values + entry->adapter->b.offset;
    float ratio = !kohya           ? entry->adapter->scale
                  : entry != first ? entry->adapter->scale / first->adapter->scale
                                   : 1;

    memcpy(down, entry->values + entry->adapter->a.offset, rank_of(entry) * width * sizeof(float));
    for (gint64 row = 0; row < entry->adapter->b.shape.dims[0]; row++)
      for (gint64 k = 0; k < rank_of(entry); k++)
        up[graft_lora_target_row(&entry->target, row) * rank + k] = ratio * *from++;
    down += rank_of(entry) * width;
    up += rank_of(entry);
  }
}

static void
add_shared(GraftLoraFile *file, GArray *entries, gboolean kohya)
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

const GraftLayer *
graft_lora_find_native_only(const GraftModel *model, const GraftLora *lora)
{
  for (guint i = 0; lora != NULL && i < lora->adapters->len; i++) {
    const GraftAdapter *adapter = lora->adapters->pdata[i];

    if (!graft_is_difference(adapter) && graft_layer_is_native_only(model, adapter->layer))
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

/* Names @entry as its layout does, or as ComfyUI must have it to make the same change. */
static char *
choose_name(const GraftModel *model, Entry *entry, GraftLoraFormat format)
{
  const GraftLayer *layer = entry->adapter->layer;
  gboolean is_lokr = graft_is_lokr(entry->adapter),
           is_native_only = graft_layer_is_native_only(model, layer);
  g_autofree char *comfy = graft_lora_comfy_name(model, layer, &entry->target);

  if (graft_adapter_needs_comfy_name(model, entry->adapter) ||
      (format.native_names && (is_native_only || !is_lokr)))
    return g_steal_pointer(&comfy);
  if (!format.kohya)
    return graft_lora_diffusers_name(model, layer, &entry->target);
  /* Under diffusers' name, ComfyUI swaps the halves of a layer's change, but not its magnitudes. */
  if (format.is_plain || is_native_only || (entry->target.swapped && !is_lokr))
    return graft_lora_kohya_name(model, layer, &entry->target);
  return graft_lora_unfused_name(model, layer, &entry->target);
}

static char *
choose_key(const GraftModel *model, Entry *entry, GraftLoraFormat format)
{
  const GraftNetwork *network = graft_layer_network(model, entry->adapter->layer);
  g_autofree char *name = choose_name(model, entry, format);

  if (graft_model_count_experts(model) == 1 || network->role != GRAFT_NETWORK_DENOISER)
    return g_steal_pointer(&name);
  return g_strconcat(graft_expert_names[graft_expert_of(model, network)], ".", name, NULL);
}

static void
add_entries(GArray *entries, const GraftModel *model, const GraftLora *lora, const float *values,
            GraftLoraFormat format)
{
  GRAFT_FOR_EACH (const GraftAdapter, adapter, lora->adapters) {
    Entry entry = {adapter, values, .alpha = format.alpha};

    if (rank_of(&entry) != format.rank || adapter->scale != (float) (format.alpha / format.rank))
      entry.alpha = adapter->scale * (double) rank_of(&entry);
    entry.name = choose_key(model, &entry, format);
    g_array_append_val(entries, entry);
  }
}

GraftLoraFile *
graft_lora_export(const GraftModel *model, const GraftLora *lora, float *values,
                  const GraftLora *frozen, GraftLoraFormat format)
{
  GraftLoraFile *file = graft_lora_file_new();
  g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(Entry));
  g_autofree float *kept =
    frozen != NULL ? g_memdup2(frozen->values, frozen->elements * sizeof(float)) : NULL;

  graft_lora_gains_to_norms(lora, values);
  if (frozen != NULL)
    graft_lora_gains_to_norms(frozen, kept);
  if (graft_has_native_layout(model)) {
    graft_native_layout_export(file, model, lora, values);
    if (frozen != NULL)
      graft_native_layout_export(file, model, frozen, kept);
    return file;
  }
  g_array_set_clear_func(entries, entry_clear);
  add_entries(entries, model, lora, values, format);
  format.rank = 0; /* so that each frozen layer's alpha follows from its scale */
  if (frozen != NULL)
    add_entries(entries, model, frozen, kept, format);
  add_shared(file, entries, format.kohya);
  GRAFT_FOR_ELEMENTS (const Entry, entry, entries) {
    if (graft_is_lokr(entry->adapter))
      add_lokr(file, entry, format.kohya);
    if (graft_is_dora(entry->adapter))
      add_magnitudes(file, entry, format.kohya);
    if (graft_has_gains(entry->adapter))
      add_column_norms(file, entry);
  }
  return file;
}
