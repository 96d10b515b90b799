#include "lora-files/key-names.h"

struct GraftLoraNames {
  GHashTable *denoisers[GRAFT_MAX_EXPERTS],
    *text_encoders[2]; /* by flattened name within the network */
  GArray *none;
  GRegex *wrappers, *encoder, *block;
};

#define COMFY_DENOISER "diffusion_model" /* which may hold a network that diffusers keeps apart */

/* All of these are flattened. What peft, torch.compile and distributed training put into names: */
#define WRAPPERS "^module_|(?<![^_])(base_model_model|orig_mod|(fsdp|checkpoint)_wrapped_module)?_"

/* What trainers put before the name of a text encoder's layer. The group marks the second. */
#define ENCODER_PREFIX                                                                       \
  "^(?|text_encoders_(?:(clip_g)_|[a-z0-9]+_(?:[a-z0-9]+_)?)??transformer|lora_te(?:1|(2))?" \
  "|text_encoder(?:_1|_(2))?)_(?:(?:text_|language_)?model_)*"

/* The same for a denoiser, any number of them in a row. */
static const char *const denoiser_prefixes[] = {
  "lora_", "lycoris_", "unet_", "transformer_", "diffusion_", "model_", "pipe_", "dit_", NULL};

/* The ends of text encoders, which a model that takes an earlier layer's output never runs. */
static const char *const encoder_ends[] = {"final_layer_norm", "text_projection", "norm", NULL};

gboolean
graft_layer_is_native_only(const GraftModel *model, const GraftLayer *layer)
{
  const char *pattern = model->family->lora.native_only;
  return pattern != NULL && g_regex_match_simple(pattern, layer->path, 0, 0);
}

static const char *
within_network(const GraftLayer *layer)
{
  return strchr(layer->path, '.') + 1;
}

static char *
native_name(const GraftModel *model, const GraftLayer *layer, GraftLoraTarget *target)
{
  const GraftNetwork *network = graft_layer_network(model, layer);
  GraftNativeName native =
    layer->is_tensor
      ? graft_key_map_apply(network->class->lora_keys, network->config->root, within_network(layer))
      : graft_network_native_name(network, within_network(layer));

  *target = (GraftLoraTarget){layer, native.share, native.shares, native.span, native.swapped};
  return native.name;
}

/* A text encoder's layers have their native names in every layout. */
static char *
make_name(const GraftModel *model, const GraftLayer *layer, const char *prefix, gboolean native,
          GraftLoraTarget *target)
{
  *target = (GraftLoraTarget){layer, .shares = 1, .span = 1};

  g_autofree char *name =
    native || graft_layer_network(model, layer)->role != GRAFT_NETWORK_DENOISER
      ? native_name(model, layer, target)
      : g_strdup(within_network(layer));
  return g_strconcat(prefix, ".", name, NULL);
}

char *
graft_lora_comfy_name(const GraftModel *model, const GraftLayer *layer, GraftLoraTarget *target)
{
  const char *prefix = graft_layer_network(model, layer)->comfy_prefix;
  return make_name(model, layer, prefix != NULL ? prefix : COMFY_DENOISER, TRUE, target);
}

char *
graft_lora_diffusers_name(const GraftModel *model, const GraftLayer *layer, GraftLoraTarget *target)
{
  if (model->family->lora.all_are_native)
    return graft_lora_comfy_name(model, layer, target);
  return make_name(model, layer, graft_layer_network(model, layer)->name, FALSE, target);
}

char *
graft_lora_kohya_name(const GraftModel *model, const GraftLayer *layer, GraftLoraTarget *target)
{
  const char *prefix = graft_layer_network(model, layer)->kohya_prefix;

  return g_strdelimit(make_name(model, layer, prefix, model->family->lora.kohya_is_native, target),
                      ".", '_');
}

/* UNets and text encoders have no fused layers. */
char *
graft_lora_unfused_name(const GraftModel *model, const GraftLayer *layer, GraftLoraTarget *target)
{
  if (model->family->lora.prefers_kohya || model->family->lora.all_are_native ||
      graft_layer_network(model, layer)->role != GRAFT_NETWORK_DENOISER)
    return graft_lora_kohya_name(model, layer, target);
  return g_strdelimit(make_name(model, layer, "lycoris", FALSE, target), ".", '_');
}

/* Underscores for dots, and without the levels that only some libraries have. */
static char *
flatten(const GraftLoraNames *names, const char *name)
{
  g_autofree char *whole = g_strdelimit(g_utf8_make_valid(name, -1), ".", '_');
  g_autofree char *bare = g_regex_replace_literal(names->wrappers, whole, -1, 0, "", 0, NULL);

  GString *flat = g_string_new(bare != NULL ? bare : whole);
  if (g_string_replace(flat, "_processor_", "_", 1) > 0 && g_str_has_suffix(flat->str, "_to_out"))
    g_string_append(flat, "_0");
  return g_string_free(flat, FALSE);
}

static void
add(GHashTable *table, const char *name, GraftLoraTarget target)
{
  g_autofree char *flat = g_strdelimit(g_strdup(name), ".", '_');
  GArray *targets = g_hash_table_lookup(table, flat);

  if (targets == NULL) {
    targets = g_array_new(FALSE, FALSE, sizeof target);
    g_hash_table_insert(table, g_steal_pointer(&flat), targets);
  }
  GRAFT_FOR_ELEMENTS (const GraftLoraTarget, other, targets)
    if (other->share == target.share)
      return;
  g_array_append_val(targets, target);
}

static void
add_all(GraftLoraNames *names, const GraftModel *model, const GPtrArray *layers)
{
  GRAFT_FOR_EACH (const GraftLayer, layer, layers) {
    const GraftNetwork *network = graft_layer_network(model, layer);
    gboolean denoises = network->role == GRAFT_NETWORK_DENOISER;
    GHashTable *table = denoises ? names->denoisers[graft_expert_of(model, network)]
                                 : names->text_encoders[network != model->text_encoder];
    GraftLoraTarget target;

    add(table, within_network(layer), (GraftLoraTarget){layer, .shares = 1, .span = 1});
    if (denoises) {
      g_autofree char *native = native_name(model, layer, &target);
      add(table, native, target);
    } else if (g_str_has_prefix(network->comfy_prefix, COMFY_DENOISER)) {
      g_autofree char *comfy = graft_lora_comfy_name(model, layer, &target);
      add(names->denoisers[0], comfy + strlen(COMFY_DENOISER "."), target);
      add(names->denoisers[0], layer->path, target);
    }
  }
}

static GHashTable *
new_table(void)
{
  return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify) g_array_unref);
}

GraftLoraNames *
graft_lora_names_new(const GraftModel *model)
{
  GraftLoraNames *names = g_new(GraftLoraNames, 1);

  names->denoisers[0] = new_table();
  names->denoisers[1] = new_table();
  names->text_encoders[0] = new_table();
  names->text_encoders[1] = new_table();
  names->none = g_array_new(FALSE, FALSE, sizeof(GraftLoraTarget));
  names->wrappers = g_regex_new(WRAPPERS, 0, 0, NULL);
  names->encoder = g_regex_new(ENCODER_PREFIX, 0, 0, NULL);
  names->block = g_regex_new("(?<=layers_|block_)\\d+", 0, 0, NULL);
  add_all(names, model, model->layers);
  add_all(names, model, model->tensors);
  return names;
}

void
graft_lora_names_free(GraftLoraNames *names)
{
  g_hash_table_unref(names->denoisers[0]);
  g_hash_table_unref(names->denoisers[1]);
  g_hash_table_unref(names->text_encoders[0]);
  g_hash_table_unref(names->text_encoders[1]);
  g_array_unref(names->none);
  g_regex_unref(names->wrappers);
  g_regex_unref(names->encoder);
  g_regex_unref(names->block);
  g_free(names);
}

static const GArray *
look_up(GHashTable *table, const char *flat, const char *const *endings)
{
  const GArray *targets = NULL;

  for (; targets == NULL && *endings != NULL; endings++) {
    g_autofree char *key = g_strdelimit(g_strconcat(flat, *endings, NULL), ".", '_');
    targets = g_hash_table_lookup(table, key);
  }
  return targets;
}

/* A model lists no block that it does not run, but it has the same layer in its first. */
static const GArray *
find_in_encoder(const GraftLoraNames *names, GHashTable *table, const char *flat,
                const char *const *endings)
{
  const GArray *targets = look_up(table, flat, endings);

  if (targets != NULL || g_hash_table_size(table) == 0)
    return targets;

  g_autofree char *first = g_regex_replace_literal(names->block, flat, -1, 0, "0", 0, NULL);
  return g_strv_contains(encoder_ends, flat) ||
             (first != NULL && look_up(table, first, endings) != NULL)
           ? names->none
           : NULL;
}

static const GArray *
find_in_denoiser(GHashTable *table, const char *flat, const char *const *endings)
{
  const char *const *prefix = denoiser_prefixes;
  const GArray *targets = look_up(table, flat, endings);

  while (targets == NULL && *prefix != NULL) {
    if (g_str_has_prefix(flat, *prefix)) {
      flat += strlen(*prefix);
      prefix = denoiser_prefixes;
      targets = look_up(table, flat, endings);
    } else {
      prefix++;
    }
  }
  return targets;
}

const GArray *
graft_lora_names_find(const GraftLoraNames *names, int expert, const char *name,
                      const char *const *endings)
{
  g_autofree char *flat = flatten(names, name);
  g_autoptr(GMatchInfo) match = NULL;
  int end = 0;

  if (!g_regex_match(names->encoder, flat, 0, &match))
    return find_in_denoiser(names->denoisers[expert], flat, endings);

  gboolean is_second = g_match_info_get_match_count(match) > 1;
  g_match_info_fetch_pos(match, 0, NULL, &end);
  return find_in_encoder(names, names->text_encoders[is_second], flat + end, endings);
}
