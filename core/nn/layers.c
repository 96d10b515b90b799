#include "nn/layers.h"

#include "nn/adapt.h"

GraftScope
graft_in(GraftScope parent, const char *format, ...)
{
  g_autoptr(GString) path = g_string_new(parent.path);
  va_list arguments;

  if (parent.path != NULL)
    g_string_append_c(path, '.');
  va_start(arguments, format);
  g_string_append_vprintf(path, format, arguments);
  va_end(arguments);
  parent.path = g_string_chunk_insert(parent.graph->names, path->str);
  return parent;
}

GraftTensor *
graft_weight(GraftScope scope, GraftShape shape)
{
  const GraftStoredTensor *stored = NULL;

  if (scope.weights != NULL && scope.graph->error == NULL)
    stored = graft_weights_claim(scope.weights, scope.path, shape, &scope.graph->error);

  const GraftStoredTensor *converted =
    scope.conversion != NULL && scope.graph->error == NULL
      ? graft_conversion_replace(
          scope.conversion, scope.path,
          stored != NULL ? stored : &(GraftStoredTensor){.type = scope.assumed, .shape = shape})
      : NULL;
  if (converted != NULL)
    stored = converted;
  if (stored != NULL) {
    GraftTensor *weight = graft_graph_frozen(scope.graph, stored->type, shape, stored->data);

    weight->scale = stored->scale;
    if (converted != NULL)
      weight->identity = converted;
    return weight;
  }

  g_autofree char *path = g_strconcat(scope.component, ".", scope.path, NULL);
  GraftTensor *planned = graft_graph_frozen(scope.graph, scope.assumed, shape, NULL);

  planned->identity = g_intern_string(path);
  return planned;
}

static GraftSite
find_site(GraftScope scope, GraftTensor *x, GraftShape shape, gboolean biased)
{
  GraftSite site = {x, .weight = graft_weight(graft_in(scope, "weight"), shape)};

  if (biased)
    site.bias = graft_weight(graft_in(scope, "bias"), GRAFT_SHAPE(shape.dims[0]));
  return site;
}

static GraftAttachments
find_attachments(GraftScope scope, GraftTensor *x, GraftShape shape)
{
  g_autofree char *path = g_strconcat(scope.component, ".", scope.path, NULL);
  const GraftAdapter *adapter = scope.lora != NULL ? graft_lora_find(scope.lora, path) : NULL;
  GraftAttachments attached = {0};

  if (scope.survey != NULL)
    g_ptr_array_add(scope.survey, graft_layer_new(path, shape));
  for (gsize i = 0; i < G_N_ELEMENTS(scope.frozen.loras); i++) {
    const GraftLora *frozen = scope.frozen.loras[i];

    if (frozen != NULL && graft_lora_find(frozen, path) != NULL)
      attached.all[attached.count++] =
        (GraftAttachment){graft_lora_find(frozen, path), frozen->values, x};
  }
  if (adapter != NULL)
    attached.all[attached.count++] = (GraftAttachment){
      adapter, .x = scope.dropout_key != NULL
                      ? graft_op_dropout(x, scope.dropout_key, adapter->index, scope.lora->dropout)
                      : x};
  return attached;
}

/* residual + W·x + bias, and what the adapters add */
static GraftTensor *
adaptable(GraftScope scope, GraftTensor *x, GraftShape shape, GraftSlide slide, gboolean biased,
          GraftTensor *residual)
{
  GraftSite site = find_site(scope, x, shape, biased);
  GraftAttachments attached = find_attachments(scope, x, shape);

  site.slide = slide;
  site.residual = residual;
  return graft_record_layer(site, attached.all, attached.count);
}

/* A piece is whole words, and a product in 8 bits decodes all of its weight in one way. */
static gboolean
may_follow(const GraftTensor *first, const GraftTensor *piece)
{
  return piece == NULL ||
         (graft_elements(piece) % graft_type_block(piece->type) == 0 &&
          (piece->type == first->type || (graft_bytes(piece) | graft_bytes(first)) % 4 == 0) &&
          (!piece->graph->int8 || (piece->type == first->type && piece->scale == first->scale)));
}

void
graft_linears(GraftScope scope, const char *const *names, GraftTensor *x, gint64 width,
              gboolean biased, GraftTensor **results)
{
  GraftShape shape = GRAFT_SHAPE(width, graft_channels(x));
  GraftSite sites[GRAFT_MAX_PIECES];
  GraftAttachments attached[GRAFT_MAX_PIECES];
  GraftTensor *weights[GRAFT_MAX_PIECES], *biases[GRAFT_MAX_PIECES];
  gboolean stacks = !scope.keeps_weights_apart && names[0] != NULL && names[1] != NULL;
  int count = 0;

  for (; count < GRAFT_MAX_PIECES && names[count] != NULL; count++) {
    GraftScope layer = graft_in(scope, "%s", names[count]);

    sites[count] = find_site(layer, x, shape, biased);
    attached[count] = find_attachments(layer, x, shape);
    weights[count] = sites[count].weight;
    biases[count] = sites[count].bias;
    stacks =
      stacks && may_follow(weights[0], weights[count]) && may_follow(biases[0], biases[count]);
  }
  if (stacks) {
    GraftSite stack = {x, .weight = graft_graph_stack(weights, count)};

    stack.bias = biased ? graft_graph_stack(biases, count) : NULL;
    graft_record_stack(stack, attached, results);
    return;
  }
  for (int i = 0; i < count; i++)
    results[i] = graft_record_layer(sites[i], attached[i].all, attached[i].count);
}

static GraftTensor *
linear(GraftScope scope, GraftTensor *x, gint64 width, gboolean biased, GraftTensor *residual)
{
  return adaptable(scope, x, GRAFT_SHAPE(width, graft_channels(x)), (GraftSlide){0}, biased,
                   residual);
}

static GraftTensor *
conv(GraftScope scope, GraftTensor *x, int side, gint64 width, GraftSlide slide,
     GraftTensor *residual)
{
  return adaptable(scope, x, GRAFT_SHAPE(width, graft_channels(x), side, side), slide, TRUE,
                   residual);
}

GraftTensor *
graft_linear(GraftScope scope, GraftTensor *x, gint64 width)
{
  return linear(scope, x, width, TRUE, NULL);
}

GraftTensor *
graft_linear_unbiased(GraftScope scope, GraftTensor *x, gint64 width)
{
  return linear(scope, x, width, FALSE, NULL);
}

GraftTensor *
graft_linear_onto(GraftScope scope, GraftTensor *x, GraftTensor *residual)
{
  return linear(scope, x, graft_channels(residual), TRUE, residual);
}

GraftTensor *
graft_linear_unbiased_onto(GraftScope scope, GraftTensor *x, GraftTensor *residual)
{
  return linear(scope, x, graft_channels(residual), FALSE, residual);
}

GraftTensor *
graft_conv(GraftScope scope, GraftTensor *x, int side, gint64 width)
{
  return conv(scope, x, side, width, (GraftSlide){1, side / 2, side / 2}, NULL);
}

GraftTensor *
graft_conv_onto(GraftScope scope, GraftTensor *x, int side, GraftTensor *residual)
{
  return conv(scope, x, side, graft_channels(residual), (GraftSlide){1, side / 2, side / 2},
              residual);
}

GraftTensor *
graft_conv_halving(GraftScope scope, GraftTensor *x, int before)
{
  return conv(scope, x, 3, graft_channels(x), (GraftSlide){2, before, 1}, NULL);
}

static GraftTensor *
per_channel(GraftScope scope, const char *name, const GraftTensor *x)
{
  return graft_weight(graft_in(scope, "%s", name), GRAFT_SHAPE(graft_channels(x)));
}

GraftTensor *
graft_layer_norm(GraftScope scope, GraftTensor *x, float epsilon)
{
  GraftTensor *gain = per_channel(scope, "weight", x);
  return graft_op_layer_norm(x, gain, per_channel(scope, "bias", x), epsilon);
}

GraftTensor *
graft_rms_norm(GraftScope scope, GraftTensor *x, float epsilon)
{
  return graft_op_rms_norm(x, per_channel(scope, "weight", x), epsilon);
}

GraftTensor *
graft_head_norm(GraftScope scope, GraftTensor *x, gint64 head_size, float epsilon)
{
  return graft_op_rms_norm(x, graft_weight(graft_in(scope, "weight"), GRAFT_SHAPE(head_size)),
                           epsilon);
}

GraftTensor *
graft_group_norm(GraftScope scope, GraftTensor *x, int groups, float epsilon,
                 GraftActivation activation)
{
  GraftTensor *gain = per_channel(scope, "weight", x);
  return graft_op_group_norm(x, gain, per_channel(scope, "bias", x), groups, epsilon, activation);
}
