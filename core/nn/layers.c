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

/* residual + W·x + bias, and what the adapters add */
static GraftTensor *
adaptable(GraftScope scope, GraftTensor *x, GraftShape shape, GraftSlide slide, gboolean biased,
          GraftTensor *residual)
{
  g_autofree char *path = g_strconcat(scope.component, ".", scope.path, NULL);
  const GraftAdapter *adapter = scope.lora != NULL ? graft_lora_find(scope.lora, path) : NULL;
  GraftTensor *weight = graft_weight(graft_in(scope, "weight"), shape);
  GraftTensor *bias =
    biased ? graft_weight(graft_in(scope, "bias"), GRAFT_SHAPE(shape.dims[0])) : NULL;
  GraftAttachment attachments[G_N_ELEMENTS(scope.frozen.loras) + 1];
  int count = 0;

  if (scope.survey != NULL)
    g_ptr_array_add(scope.survey, graft_layer_new(path, shape));
  for (gsize i = 0; i < G_N_ELEMENTS(scope.frozen.loras); i++) {
    const GraftLora *frozen = scope.frozen.loras[i];

    if (frozen != NULL && graft_lora_find(frozen, path) != NULL)
      attachments[count++] = (GraftAttachment){graft_lora_find(frozen, path), frozen->values, x};
  }
  if (adapter != NULL)
    attachments[count++] = (GraftAttachment){
      adapter, .x = scope.dropout_key != NULL
                      ? graft_op_dropout(x, scope.dropout_key, adapter->index, scope.lora->dropout)
                      : x};
  return graft_record_layer((GraftSite){x, weight, slide, bias, residual}, attachments, count);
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
