/* What graph/op-table.h says of each operation, for the graph's passes and for the back ends. */
#pragma once

#include "graph/op-table.h"
#include "graph/tensor.h"

/* Each operand's name is its index among a node's inputs, or among its results. */
#define NO_INPUTS
#define INPUTS(...) enum { __VA_ARGS__ };
#define RESULTS(...) enum { __VA_ARGS__ };
#define NAME_OPERANDS(id, kernel, name, derive, operands, ...) operands

GRAFT_OPS(NAME_OPERANDS)
GRAFT_OPTIONAL_OPS(NAME_OPERANDS)

/* Those of every optimizer. One that has no use for the tensors, levels or estimate lacks them. */
enum { UPDATE_GRADIENTS, UPDATE_NORM, UPDATE_SETTINGS, UPDATE_TENSORS, UPDATE_LEVELS };
enum { UPDATE_MASTERS, UPDATE_STATE, UPDATE_ESTIMATE };

enum { RESULT }; /* the first result of any operation, and mostly its only one */

/* Sets of operands, with bits as graft_node_operand() numbers them. */
#define IN(input) (1U << (input))
#define OUT(result) (1U << (GRAFT_MAX_INPUTS + (result)))
#define ALL_OPERANDS G_MAXUINT

/* A gradient may also take the gradient of the result, and the sum that it is to be added to. */
#define DY OUT(GRAFT_MAX_OUTPUTS)
#define SO_FAR OUT(GRAFT_MAX_OUTPUTS + 1)

typedef struct {
  const char *name;
  guint overwrites; /* inputs whose very place the first result may take */
  guint pitched;    /* operands whose rows may lie apart, if pitch_fits() agrees */
  gboolean (*pitch_fits)(const GraftNode *node, int operand);
  guint tokenwise; /* see graft_tokenwise_inputs(); there are none if mixes_tokens(), */
  guint broadcast; /* or if one of these inputs has several rows for each sample */
  gboolean (*mixes_tokens)(const GraftNode *node);
  double (*flops)(const GraftNode *node);

  guint frozen; /* inputs that cannot be trained */
  guint passes; /* inputs whose gradient is that of the result, as an addend's is */
  struct {
    guint of;                   /* the inputs whose gradients one node gives, */
    GraftOp op;                 /* by this operation with the same parameters, */
    guint in[GRAFT_MAX_INPUTS]; /* from these operands */
  } gradient;
} GraftOpInfo;

extern const GraftOpInfo graft_ops[GRAFT_N_OPS];
