/* Reading LoRA files, whichever trainer wrote them. */
#include "train/lora-file.h"

#include "base/file.h"
#include "train/lora-makers.h"

#include <math.h>

static const struct {
  const char *text;
  GraftPiece role;
} endings[] = {
  {".lora_down.weight", GRAFT_PIECE_DOWN},
  {".lora_up.weight", GRAFT_PIECE_UP},
  {".lora_A.weight", GRAFT_PIECE_DOWN},
  {".lora_B.weight", GRAFT_PIECE_UP},
  {".lora_A.default.weight", GRAFT_PIECE_DOWN},
  {".lora_B.default.weight", GRAFT_PIECE_UP},
  {".lora.down.weight", GRAFT_PIECE_DOWN},
  {".lora.up.weight", GRAFT_PIECE_UP},
  {"_lora.down.weight", GRAFT_PIECE_DOWN},
  {"_lora.up.weight", GRAFT_PIECE_UP},
  {".lora_linear_layer.down.weight", GRAFT_PIECE_DOWN},
  {".lora_linear_layer.up.weight", GRAFT_PIECE_UP},
  {".alpha", GRAFT_PIECE_ALPHA},
  {".dora_scale", GRAFT_PIECE_MAGNITUDES},
  {".lora_magnitude_vector", GRAFT_PIECE_MAGNITUDES},
  {".lora_magnitude_vector.weight", GRAFT_PIECE_MAGNITUDES},
  {".lora_magnitude_vector.default.weight", GRAFT_PIECE_MAGNITUDES},
  {".lokr_w1", GRAFT_PIECE_W1},
  {".lokr_w1_a", GRAFT_PIECE_W1_UP},
  {".lokr_w1_b", GRAFT_PIECE_W1_DOWN},
  {".lokr_w2", GRAFT_PIECE_W2},
  {".lokr_w2_a", GRAFT_PIECE_UP},
  {".lokr_w2_b", GRAFT_PIECE_DOWN},
};

/* Kinds of adapter that Graft does not have. */
static const struct {
  const char *mark, *name;
} strangers[] = {
  {".lokr_t2", "Tucker LoKr"}, {".hada_", "LoHa"},      {".oft_", "OFT"},
  {".boft_", "BOFT"},          {".a1.weight", "GLoRA"}, {".lora_mid.", "Tucker LoCon"},
  {".on_input", "IA³"},        {".ia3_", "IA³"},
};

typedef struct {
  GraftSafetensors *file;
  const GraftModel *model;
  GPtrArray *modules;
  json_t *settings; /* peft's, or NULL */
  GraftLoraReading reading;
  GHashTable *whole; /* the tensors of the layers that are trained whole */
  double scale;      /* of all layers, unless they or the settings state one */
} Reader;

static void
module_free(gpointer module)
{
  g_free(((GraftModule *) module)->name);
  g_free(module);
}

static void
reader_clear(Reader *self)
{
  g_clear_pointer(&self->file, graft_safetensors_free);
  g_clear_pointer(&self->modules, g_ptr_array_unref);
  g_clear_pointer(&self->settings, json_decref);
  g_clear_pointer(&self->whole, g_hash_table_unref);
  g_clear_pointer(&self->reading.lora, graft_lora_free);
  g_clear_pointer(&self->reading.bank, g_array_unref);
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

    if (g_hash_table_contains(self->whole, tensor))
      continue;
    while (k < G_N_ELEMENTS(endings) && !g_str_has_suffix(tensor->name, endings[k].text))
      k++;
    if (k == G_N_ELEMENTS(endings))
      return graft_refuse(error, _("In “%s”, “%s” is no part of a plain LoRA. Use a plain LoRA."),
                          self->file->path, tensor->name);

    g_autofree char *name = g_strndup(tensor->name, strlen(tensor->name) - strlen(endings[k].text));
    GraftModule *module = g_hash_table_lookup(by_name, name);
    if (module == NULL) {
      module = g_new0(GraftModule, 1);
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
scale_from_settings(const Reader *self, const GraftModule *module, const GraftLayer *layer,
                    double rank)
{
  json_t *alpha = setting(self, layer, "lora_alpha"),
         *patterns = setting(self, layer, "alpha_pattern");
  const char *name = module->name;

  if (alpha == NULL) { /* as a LoKr has it, which peft scales even if its factors are whole */
    alpha = setting(self, layer, "alpha");
    rank = rank > 0 ? rank : json_number_value(setting(self, layer, "r"));
  }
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
    return self->scale;
  return json_number_value(alpha) /
         (json_is_true(setting(self, layer, "use_rslora")) ? sqrt(rank) : rank);
}

/* NaN if the alpha is no number. */
static double
scale_of(const Reader *self, const GraftModule *module, const GraftLayer *layer)
{
  const GraftStoredTensor *stored = module->tensors[GRAFT_PIECE_ALPHA];
  double rank = (double) graft_module_rank(module);
  gint64 whole = 0;
  float alpha = 0;

  if (stored == NULL)
    return scale_from_settings(self, module, layer, rank);
  if (rank == 0)
    return 1;
  if (stored->usable && graft_shape_elements(stored->shape) == 1) {
    graft_type_widen(stored->type, stored->data, &alpha, 1);
    return alpha / rank;
  }
  if (stored->dtype[0] != 'I' || stored->size > sizeof whole)
    return NAN;
  memcpy(&whole, stored->data, stored->size);
  return (double) whole / rank;
}

static gboolean
refuse_foreign(const Reader *self, const GraftModule *module, GError **error)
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
refuse_module(const Reader *self, const GraftModule *module, GraftModuleFault fault, GError **error)
{
  const char *path = self->file->path, *name = module->name;

  switch (fault) {
  case GRAFT_MODULE_INCOMPLETE:
    return graft_refuse(error,
                        _("In “%s”, “%s” lacks one of its two matrices in fp32, fp16 or bf16. "
                          "Export the LoRA again."),
                        path, name);
  case GRAFT_MODULE_MISFIT:
    return refuse_foreign(self, module, error);
  case GRAFT_MODULE_BY_COLUMN:
    return graft_refuse(error,
                        _("In “%s”, “%s” is a DoRA with a magnitude for each input. Use one that "
                          "was trained on the output axis."),
                        path, name);
  case GRAFT_MODULE_MIXED:
    return graft_refuse(
      error, _("In “%s”, “%s” is both a LoKr and a DoRA. Use an adapter of one kind."), path, name);
  case GRAFT_MODULE_INSEPARABLE:
    return graft_refuse(error,
                        _("In “%s”, “%s” is a LoKr over several layers that cannot be taken apart. "
                          "Use one that was trained on separate layers."),
                        path, name);
  default:
    return graft_refuse(error, _("In “%s”, “%s” is damaged. Export the LoRA again."), path, name);
  }
}

static gboolean
read_module(Reader *self, const GraftModule *module, const GArray *targets, GError **error)
{
  for (guint i = 0; i < targets->len; i++) {
    const GraftLoraTarget *target = &g_array_index(targets, GraftLoraTarget, i);
    GraftModuleFault fault = graft_module_check(module, target);

    if (target->layer->is_whole)
      return refuse_foreign(self, module, error);
    if (fault != GRAFT_MODULE_SOUND)
      return refuse_module(self, module, fault, error);
    if (graft_lora_find(self->reading.lora, target->layer->path) != NULL)
      return graft_refuse(error, _("In “%s”, “%s” changes a layer twice. Export the LoRA again."),
                          self->file->path, module->name);
    if (!graft_module_add(module, target, scale_of(self, module, target->layer), &self->reading))
      return refuse_module(self, module, GRAFT_MODULE_DAMAGED, error);
  }
  return TRUE;
}

static gboolean
read_makers_parts(Reader *self, GError **error)
{
  return !graft_makers_wrote(self->file, self->model) ||
         (graft_makers_read_whole(self->file, self->model, &self->reading, self->whole, error) &&
          graft_makers_read_scale(self->file, self->model, &self->scale, error));
}

static const char *
without_makers_prefix(const GraftModel *model, const char *name)
{
  const char *prefix = model->family->lora.makers_prefix;
  return prefix != NULL && g_str_has_prefix(name, prefix) ? name + strlen(prefix) : name;
}

GraftLora *
graft_lora_file_load(const char *path, const GraftModel *model, double strength, guint *skipped,
                     GError **error)
{
  g_autoptr(GraftLoraNames) names = graft_lora_names_new(model);
  g_auto(Reader) self = {graft_safetensors_open(path, error),
                         model,
                         g_ptr_array_new_with_free_func(module_free),
                         .reading = {graft_lora_new(), g_array_new(FALSE, TRUE, sizeof(float)),
                                     (float) strength, GRAFT_OVER_ADAPTED},
                         g_hash_table_new(NULL, NULL),
                         .scale = 1};

  if (self.file == NULL || !refuse_strangers(self.file, error) ||
      !read_makers_parts(&self, error) || !gather_modules(&self, error) ||
      !read_settings(&self, error))
    return NULL;
  if (g_strcmp0(graft_safetensors_metadata(self.file, GRAFT_MAGNITUDES_KEY),
                GRAFT_MAGNITUDES_OVER_BASE) == 0)
    self.reading.divisor = GRAFT_OVER_BASE;
  for (guint i = 0; i < self.modules->len; i++) {
    const GraftModule *module = self.modules->pdata[i];
    const GArray *targets =
      graft_lora_names_find(names, without_makers_prefix(model, module->name));

    if (targets == NULL) {
      refuse_foreign(&self, module, error);
      return NULL;
    }
    if (targets->len > 0 && !read_module(&self, module, targets, error))
      return NULL;
    if (targets->len == 0 && skipped != NULL)
      ++*skipped;
  }
  if (self.reading.lora->elements == 0)
    return graft_refuse_null(error, _("“%s” changes no layer. Choose a LoRA."), path);

  self.reading.lora->values = g_array_steal(self.reading.bank, NULL);
  return g_steal_pointer(&self.reading.lora);
}
