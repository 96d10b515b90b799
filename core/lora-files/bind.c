#include "lora-files/bind.h"

#include "lora-files/expert-files.h"
#include "lora-files/native-layout.h"

#include <math.h>

/* The endings of differences, and of the tensors that they are added to. FLUX calls the weight of
 * a norm its "scale". */
static const struct {
  const char *text, *tensors[4];
} differences[] = {
  {".diff", {".weight", ".scale", ""}},
  {".w_norm", {".weight", ".scale"}},
  {".diff_b", {".bias"}},
  {".b_norm", {".bias"}},
};

/* Types of adapter that Graft does not support. */
static const struct {
  const char *mark, *name;
} unsupported[] = {
  {".lokr_t2", "Tucker LoKr"}, {".hada_", "LoHa"},      {".oft_", "OFT"},
  {".boft_", "BOFT"},          {".a1.weight", "GLoRA"}, {".lora_mid.", "Tucker LoCon"},
  {".on_input", "IA³"},        {".ia3_", "IA³"},
};

typedef struct {
  const GraftLoraFile *file;
  const GraftModel *model;
  GraftLoraNames *names;
  GraftLoraBuilder builder;
  GHashTable *taken; /* the tensors that are accounted for */
  guint skipped;     /* modules and differences for what a text encoder never runs */
  int expert;        /* that the keys which name none are for */
  double scale;      /* of all layers, unless they or peft's config state one */
} Binder;

static void
binder_clear(Binder *self)
{
  g_clear_pointer(&self->names, graft_lora_names_free);
  g_clear_pointer(&self->taken, g_hash_table_unref);
  g_clear_pointer(&self->builder.lora, graft_lora_free);
  g_clear_pointer(&self->builder.parameters, g_array_unref);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Binder, binder_clear)

gboolean
graft_lora_check_supported(const GraftLoraFile *file, GError **error)
{
  GRAFT_FOR_EACH (const GraftStoredTensor, tensor, file->tensors)
    for (gsize k = 0; k < G_N_ELEMENTS(unsupported); k++)
      if (strstr(tensor->name, unsupported[k].mark) != NULL)
        return graft_refuse(error,
                            _("“%s” is of the type %s, as “%s” shows, which Graft does not "
                              "support. Use a plain LoRA."),
                            file->path, unsupported[k].name, tensor->name);
  return TRUE;
}

static gboolean
check_all_are_used(const Binder *self, GError **error)
{
  GRAFT_FOR_EACH (const GraftLoraModule, module, self->file->modules)
    for (GraftLoraRole role = 0; role < GRAFT_N_LORA_ROLES; role++)
      g_hash_table_add(self->taken, (gpointer) module->tensors[role]);
  GRAFT_FOR_EACH (const GraftStoredTensor, tensor, self->file->tensors)
    if (!g_hash_table_contains(self->taken, tensor))
      return graft_refuse(error, _("In “%s”, “%s” is not part of a plain LoRA. Use a plain LoRA."),
                          self->file->path, tensor->name);
  return TRUE;
}

/* A pipeline saves each setting under the name of its component. */
static json_t *
setting(const GraftLoraFile *file, const char *path, const char *key)
{
  g_autofree char *own = g_strdup_printf("%.*s.%s", (int) strcspn(path, "."), path, key);
  json_t *value = json_object_get(file->peft_config, own);

  return value != NULL ? value : json_object_get(file->peft_config, key);
}

/* The first pattern that matches the end of the layer's name overrides the common alpha. */
static double
scale_from_config(const GraftLoraFile *file, const GraftLoraModule *module, const char *path,
                  double rank, double otherwise)
{
  json_t *alpha = setting(file, path, "lora_alpha"),
         *patterns = setting(file, path, "alpha_pattern");
  const char *name = module->name;

  if (alpha == NULL) { /* as a LoKr has it, which peft scales even if its factors are whole */
    alpha = setting(file, path, "alpha");
    rank = rank > 0 ? rank : json_number_value(setting(file, path, "r"));
  }
  if (g_str_has_prefix(name, "base_model.model."))
    name += strlen("base_model.model.");
  else if (strncmp(name, path, strcspn(path, ".") + 1) == 0)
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
    return otherwise;
  return json_number_value(alpha) /
         (json_is_true(setting(file, path, "use_rslora")) ? sqrt(rank) : rank);
}

double
graft_lora_module_scale(const GraftLoraFile *file, const GraftLoraModule *module, const char *path,
                        double otherwise)
{
  double rank = (double) graft_lora_module_rank(module);

  if (module->tensors[GRAFT_LORA_ALPHA] == NULL)
    return scale_from_config(file, module, path, rank, otherwise);
  return rank > 0 ? graft_lora_module_alpha(module) / rank : 1;
}

static gboolean
refuse_mismatch(const Binder *self, const char *name, GError **error)
{
  const char *base = graft_lora_file_get(self->file, "modelspec.architecture");

  if (base == NULL)
    base = graft_lora_file_get(self->file, "ss_base_model_version");
  if (base == NULL)
    return graft_refuse(
      error, _("In “%s”, “%s” fits no layer of %s. Use the model that the LoRA was trained on."),
      self->file->path, name, self->model->title);
  return graft_refuse(error,
                      _("In “%s”, which says it is “%.100s”, “%s” fits no layer of %s. Use the "
                        "model that the LoRA was trained on."),
                      self->file->path, base, name, self->model->title);
}

gboolean
graft_lora_refuse_module(const GraftLoraFile *file, const char *name, GraftModuleFault fault,
                         GError **error)
{
  const char *path = file->path;

  switch (fault) {
  case GRAFT_MODULE_INCOMPLETE:
    return graft_refuse(error,
                        _("In “%s”, “%s” lacks one of its two matrices in fp32, fp16 or bf16. "
                          "Export the LoRA again."),
                        path, name);
  case GRAFT_MODULE_MIXED:
    return graft_refuse(
      error, _("In “%s”, “%s” is both a LoKr and a DoRA. Use a file that has only one of the two."),
      path, name);
  default:
    return graft_refuse_damaged_lora(error, file, name);
  }
}

static gboolean
refuse_module(const Binder *self, const char *name, GraftModuleFault fault, GError **error)
{
  return fault == GRAFT_MODULE_MISMATCH ? refuse_mismatch(self, name, error)
                                        : graft_lora_refuse_module(self->file, name, fault, error);
}

gboolean
graft_lora_key_is_difference(const char *key)
{
  for (gsize kind = 0; kind < G_N_ELEMENTS(differences); kind++)
    if (g_str_has_suffix(key, differences[kind].text))
      return TRUE;
  return FALSE;
}

static const char *
without_native_prefix(const GraftModel *model, const char *name)
{
  const char *prefix = model->family->lora.native_prefix;
  return prefix != NULL && g_str_has_prefix(name, prefix) ? name + strlen(prefix) : name;
}

/* Whether the file has changed @layer, or has a difference for its weight. */
static gboolean
is_changed(const Binder *self, const GraftLayer *layer)
{
  g_autofree char *weight = g_strconcat(layer->path, ".weight", NULL);

  return graft_lora_find(self->builder.lora, layer->path) != NULL ||
         graft_lora_find(self->builder.lora, weight) != NULL;
}

/* The GraftLoraTarget of @name, which nothing else may have changed. The list may be empty. */
static const GArray *
find_targets(Binder *self, const char *name, const char *const *tensors, GError **error)
{
  int expert = self->expert;
  const char *own = graft_model_count_experts(self->model) > 1
                      ? graft_lora_key_take_expert(name, &expert)
                      : without_native_prefix(self->model, name);
  const GArray *targets = graft_lora_names_find(self->names, expert, own, tensors);
  gboolean are_free = targets != NULL || refuse_mismatch(self, name, error);

  for (guint i = 0; targets != NULL && are_free && i < targets->len; i++) {
    const GraftLayer *layer = g_array_index(targets, GraftLoraTarget, i).layer;

    are_free = (!layer->is_whole || refuse_mismatch(self, name, error)) &&
               (!is_changed(self, layer) || graft_refuse_repeated_layer(error, self->file, name));
  }
  self->skipped += targets != NULL && targets->len == 0;
  return are_free ? targets : NULL;
}

static gboolean
bind_module(Binder *self, const GraftLoraModule *module, GError **error)
{
  const GArray *targets = find_targets(self, module->name, GRAFT_STRINGS("", ".weight"), error);

  if (targets == NULL || targets->len == 0)
    return targets != NULL;

  const GraftLoraTarget *first = &g_array_index(targets, GraftLoraTarget, 0);
  GraftModuleFault fault = graft_module_check(module, first); /* the others add up to the same */

  if (fault == GRAFT_MODULE_VALID &&
      !graft_module_add(
        module, targets,
        graft_lora_module_scale(self->file, module, first->layer->path, self->scale),
        &self->builder))
    fault = GRAFT_MODULE_DAMAGED;
  return fault == GRAFT_MODULE_VALID || refuse_module(self, module->name, fault, error);
}

static gboolean
bind_difference(Binder *self, const GraftStoredTensor *tensor, gsize kind, GError **error)
{
  g_autofree char *name =
    g_strndup(tensor->name, strlen(tensor->name) - strlen(differences[kind].text));
  const GArray *targets = find_targets(self, name, differences[kind].tensors, error);

  g_hash_table_add(self->taken, (gpointer) tensor);
  for (guint i = 0; targets != NULL && i < targets->len; i++) {
    GraftModuleFault fault =
      graft_difference_add(tensor, &g_array_index(targets, GraftLoraTarget, i), &self->builder);

    if (fault != GRAFT_MODULE_VALID)
      return refuse_module(self, tensor->name, fault, error);
  }
  return targets != NULL;
}

static gboolean
bind_differences(Binder *self, GError **error)
{
  GRAFT_FOR_EACH (const GraftStoredTensor, tensor, self->file->tensors)
    for (gsize kind = 0; kind < G_N_ELEMENTS(differences); kind++)
      if (g_str_has_suffix(tensor->name, differences[kind].text) &&
          !bind_difference(self, tensor, kind, error))
        return FALSE;
  return TRUE;
}

static void
note_ignored(Binder *self)
{
  const char *example = NULL;
  guint count = 0;

  GRAFT_FOR_EACH (const GraftStoredTensor, tensor, self->file->tensors) {
    if (graft_lora_key_is_ignored(tensor->name)) {
      g_hash_table_add(self->taken, (gpointer) tensor);
      example = count++ == 0 ? tensor->name : example;
    }
  }
  if (example != NULL && self->builder.lora->notice == NULL)
    self->builder.lora->notice =
      g_strdup_printf(_("Tensors in “%s” that are not part of the LoRA, and are left out as in "
                        "ComfyUI: %u, such as “%s”."),
                      self->file->path, count, example);
}

static gboolean
bind_file(Binder *self, const GraftLoraFile *file, int expert, GError **error)
{
  self->file = file;
  self->expert = expert;
  note_ignored(self);
  if (!graft_lora_check_supported(file, error) ||
      !graft_native_layout_bind(file, self->model, &self->builder, self->taken, &self->scale,
                                error) ||
      !bind_differences(self, error) || !check_all_are_used(self, error))
    return FALSE;
  if (g_strcmp0(graft_lora_file_get(file, GRAFT_MAGNITUDES_KEY), GRAFT_MAGNITUDES_OVER_BASE) == 0)
    self->builder.norm = GRAFT_DORA_BASE;
  GRAFT_FOR_EACH (const GraftLoraModule, module, file->modules)
    if (!bind_module(self, module, error))
      return FALSE;
  return TRUE;
}

/* A file's keys may name their experts. Otherwise its own name does, and the other expert's file
 * comes with it if there is one. A file that names neither, such as one for an earlier model with
 * the same shapes, is for both. */
static gboolean
bind_experts(Binder *self, const GraftLoraFile *file, GError **error)
{
  int expert = 0;
  g_autofree char *path = graft_expert_partner_path(file->path, &expert);

  if (graft_lora_file_names_experts(file))
    return bind_file(self, file, GRAFT_HIGH_NOISE, error);
  if (path == NULL)
    return bind_file(self, file, GRAFT_HIGH_NOISE, error) &&
           bind_file(self, file, GRAFT_LOW_NOISE, error);
  if (!g_file_test(path, G_FILE_TEST_EXISTS)) {
    self->builder.lora->notice = g_strdup_printf(
      _("“%s” changes only the expert that it is named for, since there is no “%s”."), file->path,
      path);
    return bind_file(self, file, expert, error);
  }

  g_autoptr(GraftLoraFile) other = graft_lora_file_read(path, error);
  return other != NULL &&
         bind_file(self, expert == GRAFT_HIGH_NOISE ? file : other, GRAFT_HIGH_NOISE, error) &&
         bind_file(self, expert == GRAFT_HIGH_NOISE ? other : file, GRAFT_LOW_NOISE, error);
}

GraftLora *
graft_lora_bind(const GraftLoraFile *file, const GraftModel *model, double strength, guint *skipped,
                GError **error)
{
  g_auto(Binder) self = {file,
                         model,
                         graft_lora_names_new(model),
                         {graft_lora_new(), g_array_new(FALSE, TRUE, sizeof(float)),
                          (float) strength, GRAFT_DORA_ADAPTED},
                         g_hash_table_new(NULL, NULL),
                         .scale = 1};

  if (graft_model_count_experts(model) > 1 ? !bind_experts(&self, file, error)
                                           : !bind_file(&self, file, 0, error))
    return NULL;
  if (self.builder.lora->elements == 0)
    return graft_refuse_null(error, _("“%s” changes no layer. Choose a LoRA."), file->path);
  if (skipped != NULL)
    *skipped = self.skipped;
  return graft_lora_builder_finish(&self.builder);
}

GraftLora *
graft_lora_load(const char *path, const GraftModel *model, double strength, GError **error)
{
  g_autoptr(GraftLoraFile) file = graft_lora_file_read(path, error);
  return file != NULL ? graft_lora_bind(file, model, strength, NULL, error) : NULL;
}
