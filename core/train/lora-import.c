/* Reading LoRA files, whichever trainer wrote them. */
#include "train/lora-file.h"

#include "base/file.h"
#include "train/lora-names.h"

#include <math.h>

#define MAX_RANK 65536

typedef enum { DOWN, UP, ALPHA, N_ROLES } Role;

static const struct {
  const char *text;
  Role role;
} endings[] = {
  {".lora_down.weight", DOWN},
  {".lora_up.weight", UP},
  {".lora_A.weight", DOWN},
  {".lora_B.weight", UP},
  {".lora_A.default.weight", DOWN},
  {".lora_B.default.weight", UP},
  {".lora.down.weight", DOWN},
  {".lora.up.weight", UP},
  {"_lora.down.weight", DOWN},
  {"_lora.up.weight", UP},
  {".lora_linear_layer.down.weight", DOWN},
  {".lora_linear_layer.up.weight", UP},
  {".alpha", ALPHA},
};

/* Adapters that change a weight by something other than B·A. */
static const struct {
  const char *mark, *name;
} strangers[] = {
  {".dora_scale", "DoRA"}, {".lora_magnitude_vector", "DoRA"},
  {".lokr_", "LoKr"},      {".hada_", "LoHa"},
  {".oft_", "OFT"},        {".boft_", "BOFT"},
  {".a1.weight", "GLoRA"}, {".lora_mid.", "Tucker LoCon"},
  {".on_input", "IA³"},    {".ia3_", "IA³"},
};

/* The tensors that a file has for one layer. */
typedef struct {
  char *name;
  const GraftStoredTensor *tensors[N_ROLES];
} Module;

typedef struct {
  GraftSafetensors *file;
  const GraftModel *model;
  GPtrArray *modules;
  json_t *settings; /* peft's, or NULL */
  GraftLora *lora;
  GArray *bank;
} Reader;

static void
module_free(gpointer module)
{
  g_free(((Module *) module)->name);
  g_free(module);
}

static void
reader_clear(Reader *self)
{
  g_clear_pointer(&self->file, graft_safetensors_free);
  g_clear_pointer(&self->modules, g_ptr_array_unref);
  g_clear_pointer(&self->settings, json_decref);
  g_clear_pointer(&self->lora, graft_lora_free);
  g_clear_pointer(&self->bank, g_array_unref);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Reader, reader_clear)

static gboolean
refuse_strangers(const GraftSafetensors *file, GError **error)
{
  for (guint i = 0; i < file->tensors->len; i++) {
    const char *key = ((const GraftStoredTensor *) file->tensors->pdata[i])->name;

    for (gsize k = 0; k < G_N_ELEMENTS(strangers); k++)
      if (strstr(key, strangers[k].mark) != NULL)
        return graft_refuse(
          error, _("“%s” is an adapter of the kind %s, as “%s” shows. Use a plain LoRA."),
          file->path, strangers[k].name, key);
  }
  return TRUE;
}

static gboolean
gather_modules(Reader *self, GError **error)
{
  g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);

  for (guint i = 0; i < self->file->tensors->len; i++) {
    const GraftStoredTensor *tensor = self->file->tensors->pdata[i];
    gsize k = 0;

    while (k < G_N_ELEMENTS(endings) && !g_str_has_suffix(tensor->name, endings[k].text))
      k++;
    if (k == G_N_ELEMENTS(endings))
      return graft_refuse(error, _("In “%s”, “%s” is no part of a plain LoRA. Use a plain LoRA."),
                          self->file->path, tensor->name);

    g_autofree char *name = g_strndup(tensor->name, strlen(tensor->name) - strlen(endings[k].text));
    Module *module = g_hash_table_lookup(by_name, name);
    if (module == NULL) {
      module = g_new0(Module, 1);
      module->name = g_steal_pointer(&name);
      g_ptr_array_add(self->modules, module);
      g_hash_table_insert(by_name, module->name, module);
    }
    if (module->tensors[endings[k].role] != NULL)
      return graft_refuse(error, _("In “%s”, “%s” changes a layer twice. Export the LoRA again."),
                          self->file->path, tensor->name);
    module->tensors[endings[k].role] = tensor;
  }
  return TRUE;
}

/* diffusers keeps peft's settings in the header, and peft itself in a file of their own. */
static gboolean
read_settings(Reader *self, GError **error)
{
  const char *text = graft_safetensors_metadata(self->file, "lora_adapter_metadata");
  g_autofree char *folder = g_path_get_dirname(self->file->path);
  g_autofree char *config = g_build_filename(folder, GRAFT_PEFT_CONFIG, NULL);

  if (text != NULL) {
    self->settings = json_loads(text, 0, NULL);
    return json_is_object(self->settings) ||
           graft_refuse(error, _("In “%s”, “%s” is damaged. Export the LoRA again."),
                        self->file->path, "lora_adapter_metadata");
  }
  if (!g_str_has_suffix(self->file->path, "/" GRAFT_PEFT_WEIGHTS) ||
      !g_file_test(config, G_FILE_TEST_EXISTS))
    return TRUE;
  self->settings = graft_json_read(config, error);
  return self->settings != NULL;
}

/* A pipeline saves each setting under the name of its component. */
static json_t *
setting(const Reader *self, const GraftLayer *layer, const char *key)
{
  g_autofree char *own =
    g_strdup_printf("%.*s.%s", (int) strcspn(layer->path, "."), layer->path, key);
  json_t *value = json_object_get(self->settings, own);

  return value != NULL ? value : json_object_get(self->settings, key);
}

/* The first pattern that matches the end of the layer's name overrides the common alpha. */
static double
scale_from_settings(const Reader *self, const Module *module, const GraftLayer *layer, double rank)
{
  json_t *alpha = setting(self, layer, "lora_alpha"),
         *patterns = setting(self, layer, "alpha_pattern");
  const char *name = module->name;

  if (g_str_has_prefix(name, "base_model.model."))
    name += strlen("base_model.model.");
  else if (strncmp(name, layer->path, strcspn(layer->path, ".") + 1) == 0)
    name = strchr(name, '.') + 1;
  for (void *at = json_object_iter(patterns); at != NULL;
       at = json_object_iter_next(patterns, at)) {
    g_autofree char *pattern = g_strdup_printf("^(.*\\.)?(%s)$", json_object_iter_key(at));

    if (g_regex_match_simple(pattern, name, 0, 0)) {
      alpha = json_object_iter_value(at);
      break;
    }
  }
  if (!json_is_number(alpha))
    return 1;
  return json_number_value(alpha) /
         (json_is_true(setting(self, layer, "use_rslora")) ? sqrt(rank) : rank);
}

/* NaN if the alpha is no number. */
static double
scale_of(const Reader *self, const Module *module, const GraftLayer *layer)
{
  const GraftStoredTensor *stored = module->tensors[ALPHA];
  double rank = (double) module->tensors[DOWN]->shape.dims[0], wide = NAN;
  gint64 whole = 0;
  float alpha = 0;

  if (stored == NULL)
    return scale_from_settings(self, module, layer, rank);
  if (stored->usable && graft_shape_elements(stored->shape) == 1) {
    graft_type_widen(stored->type, stored->data, &alpha, 1);
    return alpha / rank;
  }
  if (stored->dtype[0] == 'I' && stored->size <= sizeof whole) {
    memcpy(&whole, stored->data, stored->size);
    return (double) whole / rank;
  }
  if (g_str_equal(stored->dtype, "F64") && stored->size == sizeof wide)
    memcpy(&wide, stored->data, sizeof wide);
  return wide / rank;
}

static gboolean
fits(const Module *module, const GraftLoraTarget *target)
{
  const GraftStoredTensor *down = module->tensors[DOWN], *up = module->tensors[UP];
  GraftShape shape = target->layer->shape;
  gint64 rank = down->shape.dims[0], rows = shape.dims[0] * target->shares;

  return rank >= 1 && rank <= MAX_RANK && up->shape.dims[0] == rows &&
         graft_shape_elements(up->shape) == rows * rank &&
         graft_shape_elements(down->shape) == rank * (graft_shape_elements(shape) / shape.dims[0]);
}

/* NULL unless all values are finite. */
static float *
widen(const GraftStoredTensor *stored)
{
  gint64 count = graft_shape_elements(stored->shape);
  g_autofree float *values = g_new(float, count);

  graft_type_widen(stored->type, stored->data, values, count);
  for (gint64 i = 0; i < count; i++)
    if (!isfinite(values[i]))
      return NULL;
  return g_steal_pointer(&values);
}

/* A share of a fused layer takes only those ranks that reach its rows, which undoes a fusing. */
static void
add_adapter(Reader *self, const GraftLoraTarget *target, const float *down, const float *up,
            gint64 rank, float scale)
{
  gint64 rows = target->layer->shape.dims[0], kept = 0,
         width = graft_shape_elements(target->layer->shape) / rows;
  g_autofree gint64 *ranks = g_new(gint64, rank);

  for (gint64 k = 0; k < rank; k++) {
    gboolean reaches = target->shares == 1;

    for (gint64 row = 0; row < rows && !reaches; row++)
      reaches = up[graft_lora_target_row(target, row) * rank + k] != 0;
    if (reaches)
      ranks[kept++] = k;
  }
  if (kept == 0)
    return;

  const GraftAdapter *adapter = graft_lora_add(self->lora, target->layer, kept, scale);
  float *bank = &g_array_index(g_array_set_size(self->bank, self->lora->elements), float, 0);

  for (gint64 k = 0; k < kept; k++)
    memcpy(bank + adapter->a.offset + k * width, down + ranks[k] * width, width * sizeof(float));
  for (gint64 row = 0; row < rows; row++)
    for (gint64 k = 0; k < kept; k++)
      bank[adapter->b.offset + row * kept + k] =
        up[graft_lora_target_row(target, row) * rank + ranks[k]];
}

static gboolean
refuse_foreign(const Reader *self, const Module *module, GError **error)
{
  const char *base = graft_safetensors_metadata(self->file, "modelspec.architecture");

  if (base == NULL)
    base = graft_safetensors_metadata(self->file, "ss_base_model_version");
  if (base == NULL)
    return graft_refuse(
      error, _("In “%s”, “%s” fits no layer of %s. Use the model that the LoRA was trained on."),
      self->file->path, module->name, self->model->title);
  return graft_refuse(error,
                      _("In “%s”, which says it is “%.100s”, “%s” fits no layer of %s. Use the "
                        "model that the LoRA was trained on."),
                      self->file->path, base, module->name, self->model->title);
}

static gboolean
read_module(Reader *self, const Module *module, const GArray *targets, double strength,
            GError **error)
{
  const GraftStoredTensor *const *tensors = module->tensors;
  const GraftLoraTarget *first = &g_array_index(targets, GraftLoraTarget, 0);

  if (tensors[DOWN] == NULL || tensors[UP] == NULL || !tensors[DOWN]->usable ||
      !tensors[UP]->usable)
    return graft_refuse(error,
                        _("In “%s”, “%s” lacks one of its two matrices in fp32, fp16 or bf16. "
                          "Export the LoRA again."),
                        self->file->path, module->name);
  for (guint i = 0; i < targets->len; i++) {
    if (!fits(module, first + i))
      return refuse_foreign(self, module, error);
    if (graft_lora_find(self->lora, first[i].layer->path) != NULL)
      return graft_refuse(error, _("In “%s”, “%s” changes a layer twice. Export the LoRA again."),
                          self->file->path, module->name);
  }

  g_autofree float *down = widen(tensors[DOWN]);
  g_autofree float *up = widen(tensors[UP]);
  float scale = (float) (strength * scale_of(self, module, first->layer));

  if (down == NULL || up == NULL || !isfinite(scale))
    return graft_refuse(error, _("In “%s”, “%s” is damaged. Export the LoRA again."),
                        self->file->path, module->name);
  for (guint i = 0; i < targets->len; i++)
    add_adapter(self, first + i, down, up, tensors[DOWN]->shape.dims[0], scale);
  return TRUE;
}

GraftLora *
graft_lora_file_load(const char *path, const GraftModel *model, double strength, guint *skipped,
                     GError **error)
{
  g_autoptr(GraftLoraNames) names = graft_lora_names_new(model);
  g_auto(Reader) self = {graft_safetensors_open(path, error), model,
                         g_ptr_array_new_with_free_func(module_free), .lora = graft_lora_new(),
                         .bank = g_array_new(FALSE, TRUE, sizeof(float))};

  if (self.file == NULL || !refuse_strangers(self.file, error) || !gather_modules(&self, error) ||
      !read_settings(&self, error))
    return NULL;
  for (guint i = 0; i < self.modules->len; i++) {
    const Module *module = self.modules->pdata[i];
    const GArray *targets = graft_lora_names_find(names, module->name);

    if (targets == NULL) {
      refuse_foreign(&self, module, error);
      return NULL;
    }
    if (targets->len > 0 && !read_module(&self, module, targets, strength, error))
      return NULL;
    if (targets->len == 0 && skipped != NULL)
      ++*skipped;
  }
  if (self.lora->elements == 0)
    return graft_refuse_null(error, _("“%s” changes no layer. Choose a LoRA."), path);

  self.lora->values = g_array_steal(self.bank, NULL);
  return g_steal_pointer(&self.lora);
}
