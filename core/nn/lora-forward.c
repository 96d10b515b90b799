#include "nn/lora-forward.h"

static const GraftEpilogue no_epilogue = {.scale = 1};

static GraftTensor *
apply(GraftTensor *x, GraftTensor *weight, GraftConvGeometry geometry, GraftEpilogue epilogue)
{
  return weight->shape.rank == 2 ? graft_op_linear(x, weight, epilogue)
                                 : graft_op_conv(x, weight, geometry, epilogue);
}

static GraftTensor *
matrix(GraftGraph *graph, GraftFactor factor, const float *values)
{
  return values != NULL ? graft_graph_frozen(graph, GRAFT_F32, factor.shape, values + factor.offset)
                        : graft_graph_trained(graph, factor.offset, factor.shape);
}

/* The same as a row in fp32: a step changes these by less than 16 bits can tell. */
static GraftTensor *
fp32_row(GraftGraph *graph, GraftFactor factor, const float *values)
{
  factor.shape = GRAFT_SHAPE(graft_factor_count(factor));
  return values != NULL
           ? graft_op_fp32_row(matrix(graph, factor, values))
           : graft_graph_master(graph, factor.offset, GRAFT_SHAPE(1, factor.shape.dims[0]));
}

/* The same in two axes, and without a gradient. */
static GraftTensor *
flat_constant(GraftGraph *graph, GraftFactor factor, const float *values)
{
  gint64 rows = factor.shape.dims[0];
  GraftFactor flat = {GRAFT_SHAPE(rows, graft_factor_count(factor) / rows), factor.offset};
  GraftTensor *tensor = matrix(graph, flat, values);

  tensor->needs_gradient = FALSE;
  /* A device may reorder a frozen convolution, so to the plan this is another weight. */
  if (values != NULL && flat.shape.dims[1] != factor.shape.dims[1])
    tensor->identity = (const char *) tensor->stored + 1;
  return tensor;
}

/* y + scale·B·@narrow */
static GraftTensor *
add_up_projection(GraftTensor *y, GraftTensor *narrow, GraftAttachment attached)
{
  return graft_op_linear(narrow, matrix(y->graph, attached.adapter->b, attached.values),
                         (GraftEpilogue){.addend = y, .scale = attached.adapter->scale});
}

/* y + scale·B·(A·x) */
static GraftTensor *
add_low_rank(GraftTensor *y, GraftConvGeometry geometry, GraftAttachment attached)
{
  GraftTensor *a = matrix(y->graph, attached.adapter->a, attached.values);
  return add_up_projection(y, apply(attached.x, a, geometry, no_epilogue), attached);
}

/* Applies @a to each of @parts runs of channels, and gives [rows, a's out, parts] in @shape. */
static GraftTensor *
project_parts_down(GraftTensor *x, GraftTensor *a, GraftConvGeometry geometry, gint64 parts,
                   GraftShape shape)
{
  gint64 width = graft_channels(x) / parts;
  const gint64 *dims = x->shape.dims;

  if (graft_elements(a) == a->shape.dims[0] * width)
    return graft_op_transpose(graft_op_linear_parts(x, a, no_epilogue),
                              (GraftMatrices){parts, a->shape.dims[0], 1}, shape);

  /* To a convolution, each part is an image of its own. */
  GraftTensor *h = graft_op_transpose(x, (GraftMatrices){graft_tokens(x), parts, width},
                                      GRAFT_SHAPE(dims[0] * parts, dims[1], dims[2], width));
  h = graft_op_conv(h, a, geometry, no_epilogue);
  return graft_op_transpose(h, (GraftMatrices){parts, graft_tokens(h) * graft_channels(h), 1},
                            shape);
}

/* The channels of a fused layer's result @all that belong to one of its layers. */
static GraftTensor *
take_share(GraftTensor *all, GraftAttachment attached)
{
  gint64 width = attached.adapter->fused.layers[attached.share]->shape.dims[0],
         first = attached.share * attached.adapter->layer->shape.dims[0];

  if (!attached.adapter->fused.swapped)
    return graft_op_channels(all, first, width);

  GraftTensor *second_half = graft_op_channels(all, first + width / 2, width / 2);
  return graft_op_concat(second_half, graft_op_channels(all, first, width / 2));
}

/* y + scale·(K ⊗ B·A)·x, without forming that product: A narrows each part of x, K mixes the parts,
 * and B widens each. */
static GraftTensor *
add_kronecker(GraftTensor *y, GraftConvGeometry geometry, GraftAttachment attached)
{
  const GraftAdapter *adapter = attached.adapter;
  GraftTensor *a = matrix(y->graph, adapter->a, attached.values),
              *k = matrix(y->graph, adapter->kronecker, attached.values);
  gint64 width = a->shape.dims[0], parts_out = k->shape.dims[0], parts_in = k->shape.dims[1];
  GraftTensor *h = project_parts_down(attached.x, a, geometry, parts_in,
                                      graft_shape_with_channels(y->shape, width * parts_in));

  h = graft_op_linear_parts(h, k, (GraftEpilogue){.scale = adapter->scale});
  h = graft_op_transpose(h, (GraftMatrices){width, parts_out, 1}, h->shape);
  if (graft_adapter_rank(adapter) > 0) {
    GraftTensor *b = matrix(y->graph, adapter->b, attached.values);

    if (adapter->fused.count == 0)
      return graft_op_linear_parts(h, b, (GraftEpilogue){.addend = y, .scale = 1});
    h = graft_op_linear_parts(h, b, no_epilogue);
  }
  return graft_op_add(y, adapter->fused.count > 0 ? take_share(h, attached) : h);
}

/* y + ΔW·x, for an adapter without magnitudes. */
static GraftTensor *
add_change(GraftTensor *y, GraftConvGeometry geometry, GraftAttachment attached)
{
  if (graft_is_difference(attached.adapter))
    return apply(attached.x, matrix(y->graph, attached.adapter->a, attached.values), geometry,
                 (GraftEpilogue){.addend = y, .scale = 1});
  return (graft_is_lokr(attached.adapter) ? add_kronecker : add_low_rank)(y, geometry, attached);
}

/* With gains G, a weight W + strength·((W + ΔW)·G − W) gives W·(x + strength·(G − 1)·x) and
 * strength·ΔW·(G·x). So they only change what the two matmuls take. The scale has the strength. */
static void
apply_gains(GraftLinearArgs *args, GraftAttachment *attached)
{
  GraftTensor *x = attached->x,
              *gains = fp32_row(x->graph, attached->adapter->gains, attached->values);
  float strength = attached->adapter->strength;

  attached->x = graft_op_modulate(x, (GraftModulation){0, .scale = gains});
  args->x = strength == 1 && args->x == x
              ? attached->x
              : graft_op_modulate(graft_op_modulate(x, (GraftModulation){-1, .scale = gains}),
                                  (GraftModulation){strength, .addend = args->x});
}

/* A·Wᵀ. For a convolution, each row of A is an image that the window fits once. */
static GraftTensor *
project_weight_down(GraftTensor *a, GraftTensor *weight, float scale)
{
  const gint64 *dims = weight->shape.dims;

  if (graft_channels(a) == dims[1])
    return graft_op_linear(a, weight, (GraftEpilogue){.scale = scale});
  return graft_op_conv(graft_op_transpose(a, (GraftMatrices){dims[1], dims[2] * dims[3], 1},
                                          GRAFT_SHAPE(graft_batch(a), dims[2], dims[3], dims[1])),
                       weight, (GraftConvGeometry){.stride = 2}, (GraftEpilogue){.scale = scale});
}

/* A row of W + s·B·A has the squared norm |w|² + b·(2s·A·w + s²·A·Aᵀ·b), so nothing as large as
 * the weight is made. */
GraftTensor *
graft_dora_inverse_norms(GraftTensor *weight, GraftAttachment attached, GraftDoraNorm norm)
{
  const GraftAdapter *adapter = attached.adapter;

  if (norm == GRAFT_DORA_BASE)
    return graft_op_inverse_norms(weight, NULL, NULL, adapter->strength);

  GraftTensor *a = flat_constant(weight->graph, adapter->a, attached.values),
              *b = flat_constant(weight->graph, adapter->b, attached.values);
  GraftTensor *cross =
    graft_op_transpose(project_weight_down(a, weight, 2 * adapter->scale),
                       (GraftMatrices){graft_batch(a), graft_batch(b), 1}, b->shape);
  GraftTensor *gram = graft_op_linear(a, a, (GraftEpilogue){.scale = adapter->scale});
  GraftTensor *rest =
    graft_op_linear(b, gram, (GraftEpilogue){.addend = cross, .scale = adapter->scale});

  return graft_op_inverse_norms(weight, b, rest, adapter->strength);
}

/* addend + bias + strength·W′·x, for the DoRA's weight W′, and @kept times W·x. */
static GraftTensor *
add_dora(GraftLinearArgs args, GraftAttachment attached, GraftTensor *addend, GraftTensor *bias,
         float kept)
{
  GraftTensor *magnitudes = fp32_row(args.x->graph, attached.adapter->magnitudes, attached.values);
  GraftTensor *gains = graft_op_multiply_rows(
    magnitudes, graft_dora_inverse_norms(args.weight, attached, attached.adapter->norm));
  GraftTensor *base = apply(attached.x, args.weight, args.geometry, no_epilogue);

  if (kept != 0)
    addend = graft_op_modulate(base, (GraftModulation){kept, .addend = addend});
  return graft_op_modulate(
    add_low_rank(base, args.geometry, attached),
    (GraftModulation){0, gains, bias != NULL ? graft_op_fp32_row(bias) : NULL, addend});
}

/* A layer that is trained whole. It has no dropout, and its bias stays in fp32. */
static GraftTensor *
forward_whole(GraftLinearArgs args, GraftAttachment attached)
{
  GraftGraph *graph = args.x->graph;
  GraftFactor own = attached.adapter->bias;
  GraftTensor *bias = attached.values != NULL ? matrix(graph, own, attached.values)
                                              : graft_graph_master(graph, own.offset, own.shape);

  return apply(args.x, matrix(graph, attached.adapter->a, attached.values), args.geometry,
               (GraftEpilogue){bias, args.residual, 1});
}

/* The last of a layer's adapters, if that is a plain LoRA which takes @x as it is. */
static const GraftAttachment *
find_plain_lora(const GraftAttachments *attached, const GraftTensor *x)
{
  const GraftAttachment *last = &attached->all[MAX(attached->count, 1) - 1];

  return attached->count > 0 && last->x == x && !graft_is_lokr(last->adapter) &&
             !graft_is_difference(last->adapter) && !graft_is_dora(last->adapter)
           ? last
           : NULL;
}

/* The @count layers of @args with the last adapter of each, or NULL if they cannot be fused. */
static GraftTensor *
fuse_loras(GraftLinearArgs args, const GraftAttachments *attached, int count)
{
  GraftGraph *graph = args.x->graph;
  GraftLowRank loras[GRAFT_MAX_PIECES];

  if (!graph->capabilities.lora_linear || args.geometry.stride > 1 ||
      args.geometry.before + args.geometry.after > 0)
    return NULL;
  for (int i = 0; i < count; i++) {
    const GraftAttachment *plain = find_plain_lora(&attached[i], args.x);

    if (plain == NULL || (count > 1 && plain->values != NULL))
      return NULL;
    loras[i] =
      (GraftLowRank){matrix(graph, plain->adapter->a, plain->values),
                     matrix(graph, plain->adapter->b, plain->values), plain->adapter->scale};
  }
  return graft_op_lora_linear(args.x, args.weight, (GraftEpilogue){args.bias, args.residual, 1},
                              loras, count);
}

GraftTensor *
graft_lora_forward(GraftLinearArgs args, GraftAttachments attached)
{
  GraftAttachment *attachments = attached.all;
  int count = attached.count;
  const GraftAttachment *lead = NULL; /* a DoRA whose matmul with W serves the layer too */
  GraftTensor *y = NULL;

  if (count > 0 && graft_is_whole(attachments[count - 1].adapter))
    return forward_whole(args, attachments[count - 1]);
  for (int i = 0; i < count; i++)
    if (graft_has_gains(attachments[i].adapter))
      apply_gains(&args, &attachments[i]);
  for (int i = 0; i < count; i++)
    if (graft_is_dora(attachments[i].adapter) && attachments[i].x == args.x)
      lead = &attachments[i];
  if (lead != NULL)
    y = add_dora(args, *lead, args.residual, args.bias, 1 - lead->adapter->strength);
  else if ((y = fuse_loras(args, &attached, 1)) != NULL)
    count--;
  else
    y = apply(args.x, args.weight, args.geometry, (GraftEpilogue){args.bias, args.residual, 1});

  for (int i = 0; i < count; i++) {
    const GraftAdapter *adapter = attachments[i].adapter;

    if (!graft_is_dora(adapter))
      y = add_change(y, args.geometry, attachments[i]);
    else if (&attachments[i] != lead)
      y = add_dora(args, attachments[i], y, NULL, -adapter->strength);
  }
  return y;
}

GraftTensor *
graft_add_differences(GraftTensor *tensor, const GraftAttachments *differences)
{
  if (differences->count == 0)
    return tensor;

  GraftTensor *sum = graft_op_fp32_row(tensor);
  for (int i = 0; i < differences->count; i++)
    sum = graft_op_add(
      sum, fp32_row(sum->graph, differences->all[i].adapter->a, differences->all[i].values));
  return tensor->shape.rank == 1
           ? sum
           : graft_op_cast(graft_op_tokens(sum, 0, tensor->shape), graft_working_type(tensor));
}

/* A·x for the layers' trained LoRAs side by side, which goes over x once rather than once for each.
 * It is NULL unless each layer has a plain one that takes @x as it is. */
static GraftTensor *
project_down_together(GraftTensor *x, const GraftAttachments *attached, int count)
{
  const GraftAdapter *trained[GRAFT_MAX_PIECES];
  GraftTensor *stack = NULL;

  for (int i = 0; i < count; i++) {
    const GraftAttachment *last = find_plain_lora(&attached[i], x);

    if (last == NULL || last->values != NULL)
      return NULL;
    trained[i] = last->adapter;
  }
  for (int i = 0; i < count; i++) {
    GraftTensor *a = matrix(x->graph, trained[i]->a, NULL);
    stack = i == 0 ? a : graft_op_stack(stack, a);
  }
  return graft_op_linear(x, stack, no_epilogue);
}

void
graft_lora_forward_stacked(GraftLinearArgs args, const GraftAttachments *attached,
                           GraftTensor **results)
{
  int count = args.weight->pieces;
  GraftTensor *fused = fuse_loras(args, attached, count), *all = fused, *narrow = NULL;

  if (fused == NULL) {
    all = graft_op_linear(args.x, args.weight, (GraftEpilogue){args.bias, NULL, 1});
    narrow = project_down_together(args.x, attached, count);
  }

  gint64 width = graft_channels(all) / count, taken = 0;

  for (int i = 0; i < count; i++) {
    GraftTensor *y = graft_op_channels(all, i * width, width);

    for (int k = 0; k < attached[i].count - (fused != NULL ? 1 : 0); k++) {
      GraftAttachment one = attached[i].all[k];
      gint64 rank = graft_adapter_rank(one.adapter);

      if (narrow != NULL && one.values == NULL && k == attached[i].count - 1) {
        y = add_up_projection(y, graft_op_channels(narrow, taken, rank), one);
        taken += rank;
      } else {
        y = add_change(y, args.geometry, one);
      }
    }
    results[i] = y;
  }
}
