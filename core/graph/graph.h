/* A graph is a straight line of operations with static shapes, marked off in blocks. It owns its
 * tensors and nodes. Recording never fails on the spot: the graph keeps the first error, and its
 * owner asks once, at the end. */
#pragma once

#include "base/error.h"
#include "graph/node.h"

/* What a back end can do in one operation. Fusion goes by this, so it decides rounding. */
typedef struct {
  gboolean lora_linear;         /* a 16-bit matmul adds a LoRA's term; thin matmuls are fused */
  gboolean activation_epilogue; /* a 16-bit matmul applies an activation */
  gboolean early_quantising;    /* a norm, an activation and a gate also give int8 codes */
  gboolean mask_bits;           /* attention takes its ranges as bits, which are made once */
} GraftCapabilities;

struct GraftGraph {
  GraftDataType precision; /* of activations, and of the matrices that they meet */
  gboolean int8;           /* matmuls with frozen weights are as graph/int8.h says */
  gboolean int8_attention; /* a back end that can takes attention's scores in 8 bits */
  gboolean is_autotuned;   /* a back end may choose its kernels by timing them */
  gboolean is_decoding;    /* it makes one token, so a back end may use kernels for one row */
  GraftCapabilities capabilities;
  GraftSlot source;   /* of the trained tensors: the masters, or their average */
  GPtrArray *tensors; /* by id */
  GPtrArray *nodes;   /* in order */
  GPtrArray *bases;   /* tensors in which others lie as parts; NULL until those are found */
  guint n_blocks;
  guint block;       /* that new nodes join */
  gboolean backward; /* new nodes belong to the backward pass */
  GStringChunk *names;
  GError *error;
};

GraftGraph *graft_graph_new(GraftDataType precision);
GraftGraph *graft_graph_ref(GraftGraph *graph);
void graft_graph_unref(GraftGraph *graph);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftGraph, graft_graph_unref)

void graft_graph_require(GraftGraph *graph, gboolean condition, const char *format, ...)
  G_GNUC_PRINTF(3, 4);
gboolean graft_graph_check(const GraftGraph *graph, GError **error);

/* What a block computes can be dropped after the forward pass, and computed again. */
void graft_graph_begin_block(GraftGraph *graph);
void graft_graph_end_block(GraftGraph *graph);

GraftTensor *graft_graph_input(GraftGraph *graph, const char *port, GraftDataType type,
                               GraftShape shape);
void graft_graph_output(GraftTensor *tensor, const char *port);
GraftTensor *graft_graph_find_port(const GraftGraph *graph, const char *port);

GraftTensor *graft_graph_frozen(GraftGraph *graph, GraftDataType type, GraftShape shape,
                                const void *stored);
/* Makes one weight of frozen @pieces that have one shape and that nothing has used. They are
 * gone. */
GraftTensor *graft_graph_stack(GraftTensor *const *pieces, int count);

GraftTensor *graft_graph_parameter(GraftGraph *graph, GraftSlot slot, gint64 offset,
                                   GraftShape shape);

/* A trained tensor as arithmetic sees it: the master itself, or its rounded copy. */
GraftTensor *graft_graph_trained(GraftGraph *graph, gint64 offset, GraftShape shape);

/* The same in fp32, whatever the precision. */
GraftTensor *graft_graph_master(GraftGraph *graph, gint64 offset, GraftShape shape);

/* The type that @tensor's values have when they are used. Frozen matrices are rounded to the
 * graph's precision; gains and biases are too small for that to be worth it. */
GraftDataType graft_working_type(const GraftTensor *tensor);

static inline gsize
graft_working_bytes(const GraftTensor *tensor)
{
  return graft_elements(tensor) * graft_type_size(graft_working_type(tensor));
}

/* Whether it must be decoded before any use, as must a stack of several types. */
static inline gboolean
graft_is_quantised(const GraftTensor *tensor)
{
  for (int i = 1; i < tensor->pieces; i++)
    if (tensor->more[i - 1].type != tensor->type)
      return TRUE;
  return graft_type_is_quantised(tensor->type);
}

/* For ops.c and gradient.c: a tensor yet to be computed, and the node that computes it.
 * Appending returns the node's first result. */
GraftTensor *graft_graph_result(GraftGraph *graph, GraftDataType type, GraftShape shape);
GraftTensor *graft_graph_append(GraftNode node);

/* Sizes come from config files, so a mismatch among an operation's is bad input, not a bug. */
void graft_require_fit(const GraftTensor *operand, GraftOp op, gboolean fits);

/* simplify.c: drops the nodes and tokens that lead to no output, and fuses what goes over the same
 * memory. It comes after the forward pass has all of its outputs, and before the backward pass. */
void graft_graph_simplify(GraftGraph *graph);
void graft_graph_trim(GraftGraph *graph);       /* trim.c: its step that drops tokens */
void graft_graph_find_seams(GraftGraph *graph); /* seams.c: its last step */

/* Appends the backward pass. @seed is the gradient of @loss. Each trained tensor's gradient is
 * added to the parameter buffer, and nothing is derived that does not lead to one. */
void graft_graph_derive(GraftTensor *loss, GraftTensor *seed);

/* epilogues.c: lets operations do the start or the end of their neighbours' work. The graph must be
 * complete, because that depends on what the backward pass reads. */
void graft_graph_fuse_epilogues(GraftGraph *graph);

/* attention-masks.c: turns the ranges of a complete graph's attention into bits. */
void graft_graph_share_masks(GraftGraph *graph);

/* parts.c: settles which tensors lie within others. The graph must be complete. */
void graft_graph_find_parts(GraftGraph *graph);

double graft_graph_flops(const GraftGraph *graph);
