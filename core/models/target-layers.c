#include "models/target-layers.h"

#include "base/array.h"
#include "models/experts.h"

static gboolean
is_in_idle_expert(const GraftModel *model, const GraftLayer *layer)
{
  const GraftNetwork *network = graft_layer_network(model, layer);

  return graft_model_count_experts(model) > 1 && network->role == GRAFT_NETWORK_DENOISER &&
         !graft_model_trains_expert(model, graft_expert_of(model, network));
}

/* Adds the @offered layers that @pattern matches, and any @excluded does not. Returns the last that
 * was offered. */
static const char *
add_layers(GraftLora *lora, const GraftModel *model, const char *offered, const char *pattern,
           const char *excluded, GraftAdapterSpec spec)
{
  g_autoptr(GRegex) possible = g_regex_new(offered, 0, 0, NULL);
  g_autoptr(GRegex) chosen = g_regex_new(pattern, 0, 0, NULL);
  const char *last = "";

  GRAFT_FOR_EACH (const GraftLayer, layer, model->layers) {
    if (!g_regex_match(possible, layer->path, 0, NULL) || is_in_idle_expert(model, layer) ||
        (excluded != NULL && g_regex_match_simple(excluded, layer->path, 0, 0)))
      continue;
    last = layer->path;
    if (chosen != NULL && g_regex_match(chosen, layer->path, 0, NULL))
      graft_lora_add(lora, layer, spec);
  }
  return last;
}

GraftLora *
graft_model_new_lora(const GraftModel *model, GraftLayerChoice choice, int rank, double alpha,
                     GError **error)
{
  const GraftFamily *family = model->family;
  const char *clip = "^text_encoder.*\\.encoder\\.layers\\.", *linear = family->targets.linear;
  const char *all = family->targets.all != NULL ? family->targets.all : linear,
             *layers = choice.layers;
  const char *with_mlp =
    family->targets.attention_mlp != NULL ? family->targets.attention_mlp : linear;
  const char *pattern = g_ascii_strcasecmp(layers, "attention") == 0 ? family->targets.attention
                        : g_ascii_strcasecmp(layers, "attention-mlp") == 0 ? with_mlp
                        : g_ascii_strcasecmp(layers, "linear") == 0        ? linear
                        : g_ascii_strcasecmp(layers, "all") == 0           ? all
                                                                           : layers;
  gboolean with_text = choice.with_text,
           has_mlp = pattern == with_mlp || pattern == linear || pattern == all;
  g_autoptr(GraftLora) lora = graft_lora_new();
  GraftAdapterSpec spec = {rank, .scale = (float) (alpha / rank)};
  gint64 unasked = 0;

  if (with_text)
    add_layers(lora, model, clip, has_mlp ? "" : pattern, NULL, spec);
  if (with_text && lora->elements == 0) {
    add_layers(lora, model, clip, "\\.self_attn\\.", NULL, spec);
    unasked = lora->elements;
  }

  const char *example = add_layers(
    lora, model, all, pattern, choice.without_references ? family->targets.for_edits : NULL, spec);
  if (lora->elements == unasked) {
    (void) graft_refuse_option(
      error, "layers",
      _("--layers “%s” matches no layer that can be trained. Use attention, attention-mlp, linear, "
        "all, or a regular expression for names such as “%s”."),
      layers, example);
    return NULL;
  }
  for (guint i = 0; i < model->layers->len; i++)
    if (((const GraftLayer *) model->layers->pdata[i])->is_whole)
      graft_lora_add(lora, model->layers->pdata[i], spec);
  return g_steal_pointer(&lora);
}
