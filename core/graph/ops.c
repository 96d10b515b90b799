#include "graph/ops.h"

static GraftTensor *
activations(GraftGraph *graph, GraftShape shape)
{
  return graft_graph_result(graph, graph->precision, shape);
}

/* Statistics and losses are few, and always fp32. */
static GraftTensor *
fp32_result(GraftGraph *graph, GraftShape shape)
{
  return graft_graph_result(graph, GRAFT_F32, shape);
}

static GraftTensor *
like(const GraftTensor *tensor)
{
  return activations(tensor->graph, tensor->shape);
}

static GraftTensor *
with_channels(const GraftTensor *tensor, gint64 channels)
{
  return activations(tensor->graph, graft_shape_with_channels(tensor->shape, channels));
}

static gboolean
epilogue_fits(GraftEpilogue epilogue, const GraftTensor *y)
{
  return (epilogue.bias == NULL || graft_elements(epilogue.bias) == graft_channels(y)) &&
         (epilogue.addend == NULL || graft_shape_equal(epilogue.addend->shape, y->shape));
}

GraftTensor *
graft_op_linear_parts(GraftTensor *x, GraftTensor *weight, GraftEpilogue epilogue)
{
  gint64 out = weight->shape.dims[0], in = graft_elements(weight) / out;
  GraftTensor *y = with_channels(x, MAX(graft_channels(x) / in, 1) * out);

  graft_require_fit(x, GRAFT_OP_MATMUL, graft_channels(x) % in == 0 && epilogue_fits(epilogue, y));
  return graft_graph_append((GraftNode){
    .op = GRAFT_OP_MATMUL,
    .params.matmul = {graft_elements(x) / in, out, in, .transpose_b = TRUE,
                      .scale = epilogue.scale},
    .in = {epilogue.addend, x, weight, epilogue.bias},
    .out = {y},
  });
}

GraftTensor *
graft_op_linear(GraftTensor *x, GraftTensor *weight, GraftEpilogue epilogue)
{
  graft_require_fit(x, GRAFT_OP_MATMUL,
                    graft_elements(weight) == weight->shape.dims[0] * graft_channels(x));
  return graft_op_linear_parts(x, weight, epilogue);
}

GraftTensor *
graft_op_conv(GraftTensor *x, GraftTensor *weight, GraftConvGeometry geometry,
              GraftEpilogue epilogue)
{
  gint64 side = weight->shape.dims[2], growth = geometry.before + geometry.after - side;

  if (side == 1 && geometry.stride == 1 && geometry.before + geometry.after == 0)
    return graft_op_linear(x, weight, epilogue);

  GraftTensor *y = activations(
    x->graph,
    GRAFT_SHAPE(graft_batch(x), (x->shape.dims[1] + growth + geometry.stride) / geometry.stride,
                (x->shape.dims[2] + growth + geometry.stride) / geometry.stride,
                weight->shape.dims[0]));

  graft_require_fit(x, GRAFT_OP_CONV,
                    weight->shape.dims[1] == graft_channels(x) && epilogue_fits(epilogue, y));
  return graft_graph_append((GraftNode){
    .op = GRAFT_OP_CONV,
    .params.conv = {geometry.stride, geometry.before, epilogue.scale},
    .in = {epilogue.addend, x, weight, epilogue.bias},
    .out = {y},
  });
}

static gboolean
mask_fits(GraftAttentionMask attention_mask, const GraftTensor *q, const GraftTensor *k)
{
  return (attention_mask.ranges == NULL ||
          graft_shape_equal(attention_mask.ranges->shape,
                            GRAFT_SHAPE(graft_batch(q), graft_tokens(q),
                                        attention_mask.ranges->shape.dims[2], 2))) &&
         (attention_mask.mask == NULL || graft_elements(attention_mask.mask) == graft_rows(k));
}

GraftTensor *
graft_op_attention(GraftTensor *q, GraftTensor *k, GraftTensor *v, int heads,
                   GraftAttentionMask attention_mask)
{
  GraftShape denominators = GRAFT_SHAPE(graft_batch(q), heads, graft_tokens(q));

  graft_require_fit(q, GRAFT_OP_ATTENTION,
                    graft_channels(q) % heads == 0 && graft_channels(q) == graft_channels(k) &&
                      graft_batch(q) == graft_batch(k) && graft_shape_equal(k->shape, v->shape) &&
                      mask_fits(attention_mask, q, k));
  return graft_graph_append((GraftNode){
    .op = GRAFT_OP_ATTENTION,
    .params.attention = {heads, attention_mask.causal, attention_mask.hidden},
    .in = {q, k, v, attention_mask.ranges, attention_mask.mask},
    .out = {like(q), fp32_result(q->graph, denominators)},
  });
}

GraftTensor *
graft_op_group_norm(GraftTensor *x, GraftTensor *gain, GraftTensor *bias, int groups, float epsilon,
                    GraftActivation activation)
{
  GraftShape statistics = GRAFT_SHAPE(graft_batch(x), groups, 2); /* mean, 1 / deviation */

  graft_require_fit(x, GRAFT_OP_GROUP_NORM, graft_channels(x) % groups == 0);
  return graft_graph_append((GraftNode){
    .op = GRAFT_OP_GROUP_NORM,
    .params.norm = {groups, epsilon, activation, .uncentred = FALSE},
    .in = {x, gain, bias},
    .out = {like(x), fp32_result(x->graph, statistics)},
  });
}

GraftTensor *
graft_op_layer_norm(GraftTensor *x, GraftTensor *gain, GraftTensor *bias, float epsilon)
{
  return graft_graph_append((GraftNode){
    .op = GRAFT_OP_LAYER_NORM,
    .params.norm = {1, .epsilon = epsilon},
    .in = {x, gain, bias},
    .out = {like(x)},
  });
}

GraftTensor *
graft_op_rms_norm(GraftTensor *x, GraftTensor *gain, float epsilon)
{
  graft_require_fit(x, GRAFT_OP_LAYER_NORM, graft_channels(x) % graft_elements(gain) == 0);
  return graft_graph_append((GraftNode){
    .op = GRAFT_OP_LAYER_NORM,
    .params.norm = {graft_channels(x) / graft_elements(gain), epsilon, .uncentred = TRUE},
    .in = {x, gain},
    .out = {like(x)},
  });
}

GraftTensor *
graft_op_activate(GraftTensor *x, GraftActivation activation)
{
  return graft_op_gated(x, NULL, activation);
}

GraftTensor *
graft_op_gated(GraftTensor *gate, GraftTensor *value, GraftActivation activation)
{
  graft_require_fit(gate, GRAFT_OP_ACTIVATE,
                    value == NULL || graft_shape_equal(gate->shape, value->shape));
  return graft_graph_append((GraftNode){.op = GRAFT_OP_ACTIVATE,
                                        .params.activation = activation,
                                        .in = {gate, value},
                                        .out = {like(gate)}});
}

GraftTensor *
graft_op_gate(GraftTensor *x, GraftActivation activation, int activated_half)
{
  graft_require_fit(x, GRAFT_OP_GATE, graft_channels(x) % 2 == 0);
  return graft_graph_append((GraftNode){
    .op = GRAFT_OP_GATE,
    .params.gate = {activation, activated_half},
    .in = {x},
    .out = {with_channels(x, graft_channels(x) / 2)},
  });
}

GraftTensor *
graft_op_add(GraftTensor *a, GraftTensor *b)
{
  graft_require_fit(a, GRAFT_OP_ADD, graft_shape_equal(a->shape, b->shape));
  return graft_graph_append((GraftNode){
    .op = GRAFT_OP_ADD, .in = {a, b}, .out = {graft_graph_result(a->graph, a->type, a->shape)}});
}

static gboolean
vectors_fit(const GraftTensor *vectors, const GraftTensor *x)
{
  return vectors == NULL ||
         (graft_channels(vectors) == graft_channels(x) &&
          (graft_rows(vectors) == 1 || (graft_batch(vectors) == graft_batch(x) &&
                                        graft_tokens(x) % graft_tokens(vectors) == 0)));
}

static gboolean
modulation_fits(GraftModulation modulation, const GraftTensor *x)
{
  gint64 scales = modulation.scale != NULL ? graft_rows(modulation.scale) : 1,
         shifts = modulation.shift != NULL ? graft_rows(modulation.shift) : 1;

  return vectors_fit(modulation.scale, x) && vectors_fit(modulation.shift, x) &&
         (scales == shifts || MIN(scales, shifts) == 1) &&
         epilogue_fits((GraftEpilogue){.addend = modulation.addend}, x);
}

GraftTensor *
graft_op_modulate(GraftTensor *x, GraftModulation modulation)
{
  graft_require_fit(x, GRAFT_OP_MODULATE, modulation_fits(modulation, x));
  return graft_graph_append((GraftNode){
    .op = GRAFT_OP_MODULATE,
    .params.offset = modulation.offset,
    .in = {modulation.addend, x, modulation.scale, modulation.shift},
    .out = {like(x)},
  });
}

GraftTensor *
graft_op_angles(GraftTensor *positions, GraftRotary rotary)
{
  gint64 size = 0, axes = 0;

  for (; axes < GRAFT_MAX_AXES && rotary.channels[axes] > 0; axes++) {
    graft_require_fit(positions, GRAFT_OP_ANGLES, rotary.channels[axes] % 2 == 0);
    size += rotary.channels[axes];
  }
  graft_require_fit(positions, GRAFT_OP_ANGLES, axes == graft_channels(positions));
  return graft_graph_append((GraftNode){
    .op = GRAFT_OP_ANGLES,
    .params.rotary = rotary,
    .in = {positions},
    .out = {fp32_result(positions->graph, graft_shape_with_channels(positions->shape, size))},
  });
}

GraftTensor *
graft_op_rotate(GraftTensor *x, GraftTensor *angles, gboolean halves)
{
  graft_require_fit(x, GRAFT_OP_ROTATE,
                    graft_rows(x) == graft_rows(angles) &&
                      graft_channels(x) % graft_channels(angles) == 0);
  return graft_graph_append((GraftNode){
    .op = GRAFT_OP_ROTATE, .params.rotate.halves = halves, .in = {x, angles}, .out = {like(x)}});
}

GraftTensor *
graft_op_upsample(GraftTensor *x, gint64 rows, gint64 columns)
{
  GraftTensor *y =
    activations(x->graph, GRAFT_SHAPE(graft_batch(x), rows, columns, graft_channels(x)));

  graft_require_fit(x, GRAFT_OP_UPSAMPLE,
                    (rows + 1) / 2 == x->shape.dims[1] && (columns + 1) / 2 == x->shape.dims[2]);
  return graft_graph_append((GraftNode){.op = GRAFT_OP_UPSAMPLE, .in = {x}, .out = {y}});
}

GraftTensor *
graft_op_embed(GraftTensor *ids, GraftTensor *tokens, GraftTensor *positions)
{
  gint64 length = ids->shape.dims[1];
  GraftTensor *y =
    activations(ids->graph, GRAFT_SHAPE(graft_batch(ids), length, graft_channels(tokens)));

  graft_require_fit(ids, GRAFT_OP_EMBED,
                    positions == NULL || (length <= graft_rows(positions) &&
                                          graft_channels(positions) == graft_channels(tokens)));
  return graft_graph_append(
    (GraftNode){.op = GRAFT_OP_EMBED, .in = {ids, tokens, positions}, .out = {y}});
}

GraftTensor *
graft_op_index_copy(gint64 offset, gint64 rows, GraftTensor *indices, GraftTensor *x)
{
  GraftTensor *table = graft_graph_parameter(x->graph, GRAFT_SLOT_KV_CACHE, offset,
                                             GRAFT_SHAPE(1, rows, graft_channels(x)));

  graft_require_fit(x, GRAFT_OP_INDEX_COPY,
                    graft_elements(indices) == graft_rows(x) && x->type == table->type);
  return graft_graph_append(
    (GraftNode){.op = GRAFT_OP_INDEX_COPY, .in = {indices, x}, .out = {table}});
}

GraftTensor *
graft_op_delta_rule(GraftDeltaRule rule)
{
  gint64 heads = graft_channels(rule.a), key_width = graft_channels(rule.k);

  graft_require_fit(rule.v, GRAFT_OP_DELTA_RULE,
                    graft_shape_equal(rule.q->shape, rule.k->shape) &&
                      heads % rule.key_heads == 0 && graft_channels(rule.v) % heads == 0 &&
                      key_width % rule.key_heads == 0 &&
                      key_width / rule.key_heads <= GRAFT_MAX_DELTA_KEY_SIZE);
  return graft_graph_append((GraftNode){
    .op = GRAFT_OP_DELTA_RULE,
    .params.attention.heads = rule.key_heads,
    .in = {rule.q, rule.k, rule.v, rule.a, rule.b, rule.dt_bias, rule.a_log},
    .out = {like(rule.v)},
  });
}

GraftTensor *
graft_op_sinusoid(GraftTensor *times, gint64 channels)
{
  GraftTensor *y = activations(times->graph, GRAFT_SHAPE(graft_batch(times), channels));

  graft_require_fit(times, GRAFT_OP_SINUSOID, channels % 2 == 0);
  return graft_graph_append((GraftNode){.op = GRAFT_OP_SINUSOID, .in = {times}, .out = {y}});
}

GraftTensor *
graft_op_loss(GraftTensor *prediction, GraftTensor *target, GraftTensor *weights)
{
  graft_require_fit(prediction, GRAFT_OP_LOSS,
                    graft_shape_equal(prediction->shape, target->shape) &&
                      graft_elements(weights) == graft_batch(target));
  return graft_graph_append((GraftNode){.op = GRAFT_OP_LOSS,
                                        .in = {prediction, target, weights},
                                        .out = {fp32_result(weights->graph, weights->shape)}});
}

GraftTensor *
graft_op_transpose(GraftTensor *x, GraftMatrices size, GraftShape shape)
{
  graft_require_fit(x, GRAFT_OP_TRANSPOSE,
                    graft_shape_elements(shape) == graft_elements(x) &&
                      graft_elements(x) % (size.rows * size.columns * size.depth) == 0);
  return graft_graph_append((GraftNode){.op = GRAFT_OP_TRANSPOSE,
                                        .params.matrices = size,
                                        .in = {x},
                                        .out = {activations(x->graph, shape)}});
}

GraftTensor *
graft_op_dropout(GraftTensor *x, GraftTensor *key, guint layer, float share)
{
  return graft_graph_append((GraftNode){.op = GRAFT_OP_DROPOUT,
                                        .params.dropout = {share, layer},
                                        .in = {NULL, x, key},
                                        .out = {like(x)}});
}

GraftTensor *
graft_op_inverse_norms(GraftTensor *weight, GraftTensor *a, GraftTensor *b, float numerator)
{
  GraftTensor *y = fp32_result(weight->graph, GRAFT_SHAPE(1, weight->shape.dims[0]));

  graft_graph_append((GraftNode){
    .op = GRAFT_OP_INVERSE_NORMS, .params.numerator = numerator, .in = {weight, a, b}, .out = {y}});
  y->needs_gradient = FALSE;
  return y;
}

GraftTensor *
graft_op_multiply_rows(GraftTensor *a, GraftTensor *b)
{
  graft_require_fit(a, GRAFT_OP_MODULATE, graft_shape_equal(a->shape, b->shape));
  return graft_graph_append((GraftNode){
    .op = GRAFT_OP_MODULATE, .in = {NULL, a, b}, .out = {fp32_result(a->graph, a->shape)}});
}
