#include "nn/layers.h"

#include "nn/lora-forward.h"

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

static char *
full_path(GraftScope scope)
{
  return g_strconcat(scope.component, ".", scope.path, NULL);
}

static GraftLayer *
list(GPtrArray *layers, GraftScope scope, GraftShape shape)
{
  GraftLayer *layer = g_memdup2(&(GraftLayer){full_path(scope), .shape = shape}, sizeof *layer);

  g_ptr_array_add(layers, layer);
  return layer;
}

typedef const GraftStoredTensor *Claim(GraftWeights *weights, const char *name, GraftShape shape,
                                       GError **error);

static GraftTensor *
stored_weight(GraftScope scope, GraftShape shape, Claim *claim)
{
  const GraftStoredTensor *stored = NULL;

  if (scope.tensors != NULL)
    list(scope.tensors, scope, shape)->is_tensor = TRUE;
  if (scope.weights != NULL && scope.graph->error == NULL)
    stored = claim(scope.weights, scope.path, shape, &scope.graph->error);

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

  g_autofree char *path = full_path(scope);
  GraftTensor *planned = graft_graph_frozen(scope.graph, scope.assumed, shape, NULL);

  planned->identity = g_intern_string(path);
  return planned;
}

/* Appends what each LoRA has for the layer or the tensor at @scope, the trained one last. */
static void
attach(GraftAttachments *attached, GraftScope scope, GraftTensor *x)
{
  const GraftLora *loras[] = {scope.frozen.loras[0], scope.frozen.loras[1], scope.lora};
  g_autofree char *path = full_path(scope);

  for (gsize i = 0; i < G_N_ELEMENTS(loras); i++) {
    const GraftAdapter *adapter = loras[i] != NULL ? graft_lora_find(loras[i], path) : NULL;
    gboolean is_frozen = i < G_N_ELEMENTS(scope.frozen.loras);
    int share = 0;

    if (adapter == NULL)
      continue;
    while (share < adapter->fused.count && !g_str_equal(adapter->fused.layers[share]->path, path))
      share++;
    attached->all[attached->count++] =
      (GraftAttachment){adapter, is_frozen ? loras[i]->values : NULL, x, share};
  }
}

static GraftTensor *
changed_weight(GraftScope scope, GraftShape shape, Claim *claim)
{
  GraftAttachments differences = {0};

  attach(&differences, scope, NULL);
  return graft_add_differences(stored_weight(scope, shape, claim), &differences);
}

GraftTensor *
graft_weight(GraftScope scope, GraftShape shape)
{
  return changed_weight(scope, shape, graft_weights_claim);
}

/* A layer's weight stays as it is stored, and its differences are matmuls of their own. */
static GraftLinearArgs
find_layer(GraftScope scope, GraftTensor *x, GraftShape shape, gboolean biased)
{
  GraftScope weight = graft_in(scope, "weight");
  GraftLinearArgs args = {x, .weight = stored_weight(weight, shape, graft_weights_claim)};

  if (scope.layers != NULL)
    list(scope.layers, scope, shape)->weight =
      scope.weights != NULL && scope.graph->error == NULL
        ? graft_weights_claim(scope.weights, weight.path, shape, NULL)
        : NULL;
  if (biased)
    args.bias = graft_weight(graft_in(scope, "bias"), GRAFT_SHAPE(shape.dims[0]));
  return args;
}

static GraftAttachments
find_attachments(GraftScope scope, GraftTensor *x)
{
  GraftAttachments attached = {0};

  attach(&attached, graft_in(scope, "weight"), x);
  attach(&attached, scope, x);

  GraftAttachment *last = &attached.all[MAX(attached.count, 1) - 1];
  if (scope.dropout_key != NULL && attached.count > 0 && last->values == NULL)
    last->x = graft_op_dropout(x, scope.dropout_key, last->adapter->index, scope.lora->dropout);
  return attached;
}

/* residual + W·x + bias, and what the adapters add */
static GraftTensor *
adaptable(GraftScope scope, GraftTensor *x, GraftShape shape, GraftConvGeometry geometry,
          gboolean biased, GraftTensor *residual)
{
  GraftLinearArgs args = find_layer(scope, x, shape, biased);
  GraftAttachments attached = find_attachments(scope, x);

  args.geometry = geometry;
  args.residual = residual;
  return graft_lora_forward(args, attached);
}

/* A piece is whole words, and a matmul in 8 bits decodes all of its weight in one way. */
static gboolean
may_follow(const GraftTensor *first, const GraftTensor *piece)
{
  return piece == NULL || piece->role != GRAFT_ROLE_FROZEN || first->role != GRAFT_ROLE_FROZEN ||
         (graft_elements(piece) % graft_type_block(piece->type) == 0 &&
          (piece->type == first->type || (graft_bytes(piece) | graft_bytes(first)) % 4 == 0) &&
          ((!piece->graph->int8 && piece->type != GRAFT_INT8_ROWS &&
            first->type != GRAFT_INT8_ROWS) ||
           (piece->type == first->type && piece->scale == first->scale)));
}

/* A bias with a difference is computed, and then so is the stack. */
static GraftTensor *
stack_biases(GraftTensor *const *biases, int count)
{
  gboolean are_frozen = TRUE;

  for (int i = 0; i < count; i++)
    are_frozen &= biases[i]->role == GRAFT_ROLE_FROZEN;
  if (are_frozen)
    return graft_graph_stack(biases, count);

  GraftTensor *stack = graft_op_fp32_row(biases[0]);
  for (int i = 1; i < count; i++)
    stack = graft_op_concat(stack, graft_op_fp32_row(biases[i]));
  return stack;
}

void
graft_linears(GraftScope scope, const char *const *names, GraftTensor *x, gint64 width,
              gboolean biased, GraftTensor **results)
{
  GraftShape shape = GRAFT_SHAPE(width, graft_channels(x));
  GraftLinearArgs layers[GRAFT_MAX_PIECES];
  GraftAttachments attached[GRAFT_MAX_PIECES];
  GraftTensor *weights[GRAFT_MAX_PIECES], *biases[GRAFT_MAX_PIECES];
  gboolean stacks = !scope.keeps_weights_apart && names[0] != NULL && names[1] != NULL;
  int count = 0;

  for (; count < GRAFT_MAX_PIECES && names[count] != NULL; count++) {
    GraftScope layer = graft_in(scope, "%s", names[count]);

    layers[count] = find_layer(layer, x, shape, biased);
    attached[count] = find_attachments(layer, x);
    weights[count] = layers[count].weight;
    biases[count] = layers[count].bias;
    stacks =
      stacks && may_follow(weights[0], weights[count]) && may_follow(biases[0], biases[count]);
  }
  if (stacks) {
    GraftLinearArgs stack = {x, .weight = graft_graph_stack(weights, count)};

    stack.bias = biased ? stack_biases(biases, count) : NULL;
    graft_lora_forward_stacked(stack, attached, results);
    return;
  }
  for (int i = 0; i < count; i++)
    results[i] = graft_lora_forward(layers[i], attached[i]);
}

static GraftTensor *
linear(GraftScope scope, GraftTensor *x, gint64 width, gboolean biased, GraftTensor *residual)
{
  return adaptable(scope, x, GRAFT_SHAPE(width, graft_channels(x)), (GraftConvGeometry){0}, biased,
                   residual);
}

static GraftTensor *
conv(GraftScope scope, GraftTensor *x, int side, gint64 width, GraftConvGeometry geometry,
     GraftTensor *residual)
{
  return adaptable(scope, x, GRAFT_SHAPE(width, graft_channels(x), side, side), geometry, TRUE,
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
  return conv(scope, x, side, width, (GraftConvGeometry){1, side / 2, side / 2}, NULL);
}

GraftTensor *
graft_conv_onto(GraftScope scope, GraftTensor *x, int side, GraftTensor *residual)
{
  return conv(scope, x, side, graft_channels(residual), (GraftConvGeometry){1, side / 2, side / 2},
              residual);
}

GraftTensor *
graft_conv_halving(GraftScope scope, GraftTensor *x, int before)
{
  return conv(scope, x, 3, graft_channels(x), (GraftConvGeometry){2, before, 1}, NULL);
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
graft_zero_centred_rms_norm(GraftScope scope, GraftTensor *x, gint64 size, float epsilon)
{
  scope.assumed = GRAFT_F32;
  return graft_op_rms_norm(
    x, changed_weight(graft_in(scope, "weight"), GRAFT_SHAPE(size), graft_weights_claim_plus_one),
    epsilon);
}

GraftTensor *
graft_group_norm(GraftScope scope, GraftTensor *x, int groups, float epsilon,
                 GraftActivation activation)
{
  GraftTensor *gain = per_channel(scope, "weight", x);
  return graft_op_group_norm(x, gain, per_channel(scope, "bias", x), groups, epsilon, activation);
}

GraftTensor *
graft_time_mlp(GraftScope scope, GraftTensor *x, gint64 width, gboolean biased)
{
  x = graft_op_activate(linear(graft_in(scope, "linear_1"), x, width, biased, NULL), GRAFT_SILU);
  return linear(graft_in(scope, "linear_2"), x, width, biased, NULL);
}

GraftTensor *
graft_add_table(GraftScope scope, GraftTensor *vectors, gint64 count)
{
  GraftTensor *table = graft_weight(graft_in(scope, "scale_shift_table"),
                                    GRAFT_SHAPE(1, count, graft_channels(vectors) / count));
  return graft_op_modulate(vectors, (GraftModulation){1, .shift = graft_op_fp32_row(table)});
}

GraftTensor *
graft_fold(GraftTensor *(*join)(GraftTensor *a, GraftTensor *b), GraftTensor **all, guint count)
{
  if (count == 1)
    return all[0];

  GraftTensor *first = graft_fold(join, all, count / 2);
  return join(first, graft_fold(join, all + count / 2, count - count / 2));
}
