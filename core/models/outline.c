#include "models/outline.h"

/* Adds the layers that @pattern stands for. */
static void
add_layers(GPtrArray *layers, const char *pattern, int last_block) // NOLINT(misc-no-recursion)
{
  const char *open = strchr(pattern, '{'), *number = strchr(pattern, '#');

  if (open != NULL) {
    const char *close = open + 1, *start = open + 1;

    for (int depth = 0; depth > 0 || *close != '}'; close++)
      depth += (*close == '{') - (*close == '}');
    while (start < close) {
      const char *end = start;

      for (int depth = 0; end < close && (depth > 0 || *end != ' '); end++)
        depth += (*end == '{') - (*end == '}');

      g_autofree char *one = g_strdup_printf("%.*s%.*s%s", (int) (open - pattern), pattern,
                                             (int) (end - start), start, close + 1);
      add_layers(layers, one, last_block);
      start = end + 1;
    }
    return;
  }
  for (int block = 0; block <= (number != NULL ? last_block : 0); block++) {
    GraftLayer *layer = g_new0(GraftLayer, 1);

    layer->path = number != NULL ? g_strdup_printf("%.*s%d%s", (int) (number - pattern), pattern,
                                                   block, number + 1)
                                 : g_strdup(pattern);
    g_ptr_array_add(layers, layer);
  }
}

GraftModel *
graft_model_outline(const GraftFamily *family, int last_block)
{
  GraftModel *model = graft_model_new(family, NULL, NULL);

  model->name = model->title = family->name;
  GRAFT_FOR_NETWORKS (network, model) {
    gboolean denoises = network->role == GRAFT_NETWORK_DENOISER;
    const char *layers = denoises ? family->outline.layers : network->class->layers;

    if (layers == NULL || (!denoises && network->comfy_prefix == NULL))
      continue;

    g_autofree char *pattern = g_strdup_printf("%s.{%s}", network->name, layers);
    network->config =
      graft_config_new(family->name, graft_constants(denoises ? family->outline.config : NULL));
    add_layers(model->layers, pattern, last_block);
  }
  return model;
}
