#include "lora-tools/recognise.h"

#include "lora-files/expert-files.h"
#include "models/outline.h"

#define MAX_BLOCK 255

/* No less than the number of any block that the file changes. */
static int
find_last_block(const GraftLoraFile *file)
{
  guint64 last = 0;

  GRAFT_FOR_EACH (const GraftLoraModule, module, file->modules)
    for (const char *at = module->name; *at != '\0'; at++)
      if (g_ascii_isdigit(at[1]) && strchr("._", *at) != NULL)
        last = MAX(last, MIN(g_ascii_strtoull(at + 1, NULL, 10), MAX_BLOCK));
  return (int) last;
}

const GArray *
graft_lora_module_targets(const GraftLoraNames *names, const GraftLoraModule *module)
{
  int expert = 0;
  const char *name = graft_lora_key_take_expert(module->name, &expert);

  return graft_lora_names_find(names, expert, name, GRAFT_STRINGS(""));
}

/* FALSE if the module's rows cannot be shared out, or another module has changed those layers. */
static gboolean
shape_layers(const GraftLoraModule *module, const GArray *targets)
{
  GraftShape shape = graft_module_weight_shape(module);

  if (targets == NULL || targets->len == 0)
    return FALSE;
  GRAFT_FOR_ELEMENTS (const GraftLoraTarget, target, targets) {
    GraftLayer *layer = (GraftLayer *) target->layer;

    if (layer->shape.rank > 0 || shape.dims[0] % target->shares != 0)
      return FALSE;
    layer->shape = shape;
    layer->shape.dims[0] = shape.dims[0] / target->shares * target->span;
  }
  return TRUE;
}

GraftModel *
graft_lora_outline(const GraftLoraFile *file, const GraftFamily *family)
{
  g_autoptr(GraftModel) model = graft_model_outline(family, find_last_block(file));
  GraftLoraNames *names = graft_lora_names_new(model);
  gboolean fits = TRUE;

  GRAFT_FOR_EACH (const GraftLoraModule, module, file->modules)
    fits = fits && shape_layers(module, graft_lora_module_targets(names, module));
  graft_lora_names_free(names);
  return fits ? g_steal_pointer(&model) : NULL;
}

static gboolean
is_stated(const GraftLoraFile *file, const GraftFamily *family)
{
  for (const char *const *key = GRAFT_STRINGS("modelspec.architecture", "ss_base_model_version");
       *key != NULL; key++) {
    const char *text = graft_lora_file_get(file, *key);

    if (text != NULL && g_regex_match_simple(family->outline.stated, text, G_REGEX_CASELESS, 0))
      return TRUE;
  }
  return FALSE;
}

static gboolean
has_two_experts(const GraftFamily *family)
{
  int count = 0;

  for (const GraftNetwork *network = family->networks; network->class != NULL; network++)
    count += network->role == GRAFT_NETWORK_DENOISER;
  return count > 1;
}

/* Of those that share their LoRAs with @family and have the file's number of experts, the one that
 * the file names exactly, or else the one with the most general name. */
static const GraftFamily *
choose_relative(const GraftLoraFile *file, const GraftFamily *family)
{
  const char *architecture = graft_lora_file_get(file, "modelspec.architecture");
  gboolean has_experts = graft_lora_file_names_experts(file);
  const GraftFamily *general = NULL;

  for (const GraftFamily *const *each = graft_families; *each != NULL; each++) {
    if (!graft_families_share_loras(*each, family) || has_two_experts(*each) != has_experts)
      continue;
    if (architecture != NULL && g_strcmp0((*each)->lora.architecture, architecture) == 0)
      return *each;
    if (general == NULL || strlen((*each)->name) < strlen(general->name))
      general = *each;
  }
  return general;
}

/* Some trainers state the same family whatever they train, so the keys count for more. */
GPtrArray *
graft_lora_recognise(const GraftLoraFile *file, const GraftFamily *only)
{
  GPtrArray *fitting = g_ptr_array_new();
  const GraftFamily *stated = NULL;

  for (const GraftFamily *const *each = graft_families; *each != NULL; each++) {
    if (choose_relative(file, *each) != *each)
      continue;

    g_autoptr(GraftModel) outline = graft_lora_outline(file, *each);
    gboolean is_named =
      only != NULL ? graft_families_share_loras(*each, only) : is_stated(file, *each);

    if (is_named && outline != NULL)
      g_ptr_array_set_size(fitting, 0);
    if (outline != NULL)
      g_ptr_array_add(fitting, (gpointer) *each);
    if (is_named && outline != NULL)
      return fitting;
    stated = is_named ? *each : stated;
  }
  if (fitting->len == 0 && stated != NULL)
    g_ptr_array_add(fitting, (gpointer) stated);
  return fitting;
}

const GraftFamily *
graft_lora_find_family(const char *name, GError **error)
{
  g_autoptr(GString) names = g_string_new(NULL);

  for (const GraftFamily *const *each = graft_families; *each != NULL; each++) {
    if (g_str_equal((*each)->name, name))
      return *each;
    if (each == graft_families || !g_str_equal(each[0]->name, each[-1]->name))
      g_string_append_printf(names, "%s%s", names->len > 0 ? ", " : "", (*each)->name);
  }
  (void) graft_refuse_option(
    error, "family", _("There is no family “%s”. Set --family to one of %s."), name, names->str);
  return NULL;
}
