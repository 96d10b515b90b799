#include "train/lora-names.h"

#include "models/native.h"

struct GraftLoraNames {
  GHashTable *targets; /* by flattened name; the denoiser's have no prefix */
  GArray *none;
};

/* What trainers put before the name of a denoiser's layer, flattened. */
static const char *const denoiser_prefixes[] = {
  "",      "lora_unet_",   "lora_transformer_", "lycoris_",
  "unet_", "transformer_", "diffusion_model_",  "model_diffusion_model_"};

GraftPartKind
graft_layer_part(const GraftModel *model, const GraftLayer *layer)
{
  g_autofree char *component = g_strndup(layer->path, strcspn(layer->path, "."));
  GraftPartKind part = 0;

  while (g_strcmp0(component, model->family->parts[part].folder) != 0)
    part++;
  return part;
}

static const char *
within_part(const GraftLayer *layer)
{
  return strchr(layer->path, '.') + 1;
}

static char *
native_name(const GraftModel *model, const GraftLayer *layer, GraftLoraTarget *target)
{
  GraftNativeName native =
    graft_native_name(model, graft_layer_part(model, layer), within_part(layer));

  *target = (GraftLoraTarget){layer, native.share, native.shares, native.swapped};
  return native.name;
}

/* A text encoder's layers have their native names in every layout. */
static char *
spell(const GraftModel *model, const GraftLayer *layer, const char *prefix, gboolean native,
      GraftLoraTarget *target)
{
  *target = (GraftLoraTarget){layer, .shares = 1};

  g_autofree char *name = native || graft_layer_part(model, layer) != GRAFT_PART_DENOISER
                            ? native_name(model, layer, target)
                            : g_strdup(within_part(layer));
  return g_strconcat(prefix, ".", name, NULL);
}

char *
graft_lora_diffusers_name(const GraftModel *model, const GraftLayer *layer)
{
  if (model->family->lora.all_are_native)
    return spell(model, layer, "diffusion_model", TRUE, &(GraftLoraTarget){0});
  return spell(model, layer, model->family->parts[graft_layer_part(model, layer)].folder, FALSE,
               &(GraftLoraTarget){0});
}

char *
graft_lora_kohya_name(const GraftModel *model, const GraftLayer *layer, GraftLoraTarget *target)
{
  const char *prefix = model->family->parts[graft_layer_part(model, layer)].lora_prefix;

  return g_strdelimit(spell(model, layer, prefix, model->family->lora.kohya_is_native, target), ".",
                      '_');
}

/* UNets and text encoders have no fused layers. */
char *
graft_lora_unfused_name(const GraftModel *model, const GraftLayer *layer, GraftLoraTarget *target)
{
  if (model->family->lora.prefers_kohya || model->family->lora.all_are_native ||
      graft_layer_part(model, layer) != GRAFT_PART_DENOISER)
    return graft_lora_kohya_name(model, layer, target);
  return g_strdelimit(spell(model, layer, "lycoris", FALSE, target), ".", '_');
}

/* Underscores for dots, and without the levels that only some libraries have. */
static char *
flatten(const char *name)
{
  GString *flat = g_string_new(name);

  g_strdelimit(flat->str, ".", '_');
  g_string_replace(flat, "base_model_model_", "", 1);
  g_string_replace(flat, "_text_model_", "_", 1);
  if (g_string_replace(flat, "_processor_", "_", 1) > 0 && g_str_has_suffix(flat->str, "_to_out"))
    g_string_append(flat, "_0");
  return g_string_free(flat, FALSE);
}

static void
add(GraftLoraNames *names, const char *name, GraftLoraTarget target)
{
  char *flat = flatten(name);
  GArray *targets = g_hash_table_lookup(names->targets, flat);

  if (targets == NULL) {
    targets = g_array_new(FALSE, FALSE, sizeof target);
    g_hash_table_insert(names->targets, g_steal_pointer(&flat), targets);
  }
  if (targets->len == 0 || target.shares > 1)
    g_array_append_val(targets, target);
  g_free(flat);
}

GraftLoraNames *
graft_lora_names_new(const GraftModel *model)
{
  GraftLoraNames *names = g_new(GraftLoraNames, 1);

  names->targets =
    g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify) g_array_unref);
  names->none = g_array_new(FALSE, FALSE, sizeof(GraftLoraTarget));
  for (guint i = 0; i < model->layers->len; i++) {
    const GraftLayer *layer = model->layers->pdata[i];
    gboolean denoises = graft_layer_part(model, layer) == GRAFT_PART_DENOISER;
    GraftLoraTarget target;
    g_autofree char *other =
      (denoises ? native_name : graft_lora_kohya_name)(model, layer, &target);

    add(names, denoises ? within_part(layer) : layer->path, (GraftLoraTarget){layer, .shares = 1});
    add(names, other, target);
  }
  return names;
}

void
graft_lora_names_free(GraftLoraNames *names)
{
  g_hash_table_unref(names->targets);
  g_array_unref(names->none);
  g_free(names);
}

/* A model lists no block that clip skip leaves out, but it has the same layer in its first. */
static gboolean
is_skipped(const GraftLoraNames *names, const char *flat)
{
  static const char blocks[] = "_encoder_layers_";
  const char *number = strstr(flat, blocks);

  if (number == NULL)
    return FALSE;
  number += strlen(blocks);

  g_autofree char *first =
    g_strdup_printf("%.*s0%s", (int) (number - flat), flat, number + strspn(number, "0123456789"));
  return g_hash_table_contains(names->targets, first);
}

const GArray *
graft_lora_names_find(const GraftLoraNames *names, const char *name)
{
  g_autofree char *flat = flatten(name);

  for (gsize i = 0; i < G_N_ELEMENTS(denoiser_prefixes); i++) {
    const char *prefix = denoiser_prefixes[i];
    const GArray *targets = g_str_has_prefix(flat, prefix)
                              ? g_hash_table_lookup(names->targets, flat + strlen(prefix))
                              : NULL;
    if (targets != NULL)
      return targets;
  }
  return is_skipped(names, flat) ? names->none : NULL;
}
