#include "graph/graph.h"

GraftGraph *
graft_graph_new(GraftDataType precision)
{
  GraftGraph *graph = g_atomic_rc_box_new0(GraftGraph);

  graph->precision = precision;
  graph->tensors = g_ptr_array_new_with_free_func(g_free);
  graph->nodes = g_ptr_array_new_with_free_func(g_free);
  graph->names = g_string_chunk_new(4096);
  return graph;
}

GraftGraph *
graft_graph_ref(GraftGraph *graph)
{
  return g_atomic_rc_box_acquire(graph);
}

static void
clear_graph(gpointer data)
{
  GraftGraph *graph = data;
  g_ptr_array_unref(graph->tensors);
  g_ptr_array_unref(graph->nodes);
  g_clear_pointer(&graph->bases, g_ptr_array_unref);
  g_string_chunk_free(graph->names);
  g_clear_error(&graph->error);
}

void
graft_graph_unref(GraftGraph *graph)
{
  g_atomic_rc_box_release_full(graph, clear_graph);
}

void
graft_graph_require(GraftGraph *graph, gboolean condition, const char *format, ...)
{
  va_list arguments;

  if (condition || graph->error != NULL)
    return;
  va_start(arguments, format);
  graph->error = g_error_new_valist(GRAFT_ERROR, GRAFT_ERROR_INPUT, format, arguments);
  va_end(arguments);
}

void
graft_require_fit(const GraftTensor *operand, GraftOp op, gboolean fits)
{
  if (!fits)
    graft_graph_require(operand->graph, FALSE,
                        _("The model’s sizes do not fit together (%s). Check its config files."),
                        graft_op_name(op));
}

gboolean
graft_graph_check(const GraftGraph *graph, GError **error)
{
  if (graph->error != NULL)
    g_propagate_error(error, g_error_copy(graph->error));
  return graph->error == NULL;
}

void
graft_graph_begin_block(GraftGraph *graph)
{
  graph->block = ++graph->n_blocks;
}

void
graft_graph_end_block(GraftGraph *graph)
{
  graph->block = 0;
}

static GraftTensor *
add_tensor(GraftGraph *graph, GraftRole role, GraftDataType type, GraftShape shape)
{
  GraftTensor *tensor = g_new(GraftTensor, 1);
  gint64 bytes = graft_type_is_quantised(type) ? 1 : (gint64) graft_type_size(type);

  for (int i = 0; i < shape.rank; i++) {
    if (shape.dims[i] < 1 || !graft_size_scale(&bytes, shape.dims[i])) {
      graft_graph_require(graph, FALSE,
                          _("A tensor would be empty or absurdly large. Check the resolution, the "
                            "batch size and the model’s config files."));
      shape.dims[i] = 1;
    }
  }
  *tensor = (GraftTensor){
    .graph = graph, .id = graph->tensors->len, .role = role, .type = type, .shape = shape};
  g_ptr_array_add(graph->tensors, tensor);
  return tensor;
}

GraftTensor *
graft_graph_input(GraftGraph *graph, const char *port, GraftDataType type, GraftShape shape)
{
  GraftTensor *tensor = add_tensor(graph, GRAFT_ROLE_INPUT, type, shape);

  tensor->port = g_string_chunk_insert(graph->names, port);
  return tensor;
}

void
graft_graph_output(GraftTensor *tensor, const char *port)
{
  g_return_if_fail(tensor->role == GRAFT_ROLE_COMPUTED);
  tensor->port = g_string_chunk_insert(tensor->graph->names, port);
}

GraftTensor *
graft_graph_find_port(const GraftGraph *graph, const char *port)
{
  for (guint i = 0; i < graph->tensors->len; i++) {
    GraftTensor *tensor = graph->tensors->pdata[i];

    if (g_strcmp0(tensor->port, port) == 0)
      return tensor;
  }
  return NULL;
}

GraftTensor *
graft_graph_frozen(GraftGraph *graph, GraftDataType type, GraftShape shape, const void *stored)
{
  GraftTensor *tensor = add_tensor(graph, GRAFT_ROLE_FROZEN, type, shape);

  tensor->stored = tensor->identity = stored;
  tensor->scale = 1;
  tensor->pieces = 1;
  return tensor;
}

GraftTensor *
graft_graph_stack(GraftTensor *const *pieces, int count)
{
  GraftTensor *stack = pieces[0];
  GPtrArray *tensors = stack->graph->tensors;

  for (int i = 1; i < count; i++) {
    stack->more[i - 1] = (GraftStoredPiece){pieces[i]->stored, pieces[i]->type, pieces[i]->scale};
    g_ptr_array_remove_index(tensors, pieces[i]->id);
    for (guint id = stack->id; id < tensors->len; id++)
      ((GraftTensor *) tensors->pdata[id])->id = id;
  }
  stack->pieces = count;
  stack->shape.dims[0] *= count;
  stack->identity = (const char *) stack->identity + 4; /* its first piece is another weight */
  return stack;
}

GraftTensor *
graft_graph_parameter(GraftGraph *graph, GraftSlot slot, gint64 offset, GraftShape shape)
{
  gboolean is_rounded = slot == GRAFT_SLOT_ROUNDED || slot == GRAFT_SLOT_KV_CACHE;
  GraftTensor *tensor =
    add_tensor(graph, GRAFT_ROLE_PARAMETER, is_rounded ? graph->precision : GRAFT_F32, shape);

  tensor->slot = slot;
  tensor->offset = offset;
  return tensor;
}

GraftTensor *
graft_graph_trained(GraftGraph *graph, gint64 offset, GraftShape shape)
{
  GraftTensor *tensor = graft_graph_parameter(
    graph, graph->precision == GRAFT_F32 ? graph->source : GRAFT_SLOT_ROUNDED, offset, shape);

  tensor->needs_gradient = TRUE;
  return tensor;
}

GraftTensor *
graft_graph_master(GraftGraph *graph, gint64 offset, GraftShape shape)
{
  GraftTensor *tensor = graft_graph_parameter(graph, graph->source, offset, shape);

  tensor->needs_gradient = TRUE;
  return tensor;
}

GraftDataType
graft_working_type(const GraftTensor *tensor)
{
  if (tensor->role != GRAFT_ROLE_FROZEN)
    return tensor->type;
  return tensor->shape.rank > 1 ? tensor->graph->precision : GRAFT_F32;
}

GraftTensor *
graft_graph_result(GraftGraph *graph, GraftDataType type, GraftShape shape)
{
  return add_tensor(graph, GRAFT_ROLE_COMPUTED, type, shape);
}

GraftTensor *
graft_graph_append(GraftNode node)
{
  GraftGraph *graph = node.result->graph;
  GraftNode *kept = g_memdup2(&node, sizeof node);
  gboolean needs_gradient = FALSE;

  kept->block = graph->block;
  kept->backward = graph->backward;
  for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
    needs_gradient |= node.in[i] != NULL && node.in[i]->needs_gradient;
  for (int i = 0; i < GRAFT_MAX_OUTPUTS && node.out[i] != NULL; i++) {
    node.out[i]->producer = kept;
    node.out[i]->needs_gradient = needs_gradient && !graph->backward;
  }
  g_ptr_array_add(graph->nodes, kept);
  return node.result;
}

double
graft_graph_flops(const GraftGraph *graph)
{
  double flops = 0;

  for (guint i = 0; i < graph->nodes->len; i++)
    flops += graft_node_flops(graph->nodes->pdata[i]);
  return flops;
}
