/* A trial is a small training step around one operation, on random values. Its outcome on one back
 * end can be held against that on another, or against a reference. */
#pragma once

#include "graph/optimizer-table.h"
#include "plan/engine.h"

/* Each with the meaning of its sizes. */
typedef enum {
  GRAFT_CHECK_LINEAR,     /* tokens, in, out, whether the weight and the bias are trained */
  GRAFT_CHECK_LORA,       /* tokens, in, out, rank */
  GRAFT_CHECK_CONV,       /* rows, columns, in, out, stride, padding, whether it is trained */
  GRAFT_CHECK_ATTENTION,  /* queries, keys, heads, head size, GraftOpCheckMask, batch */
  GRAFT_CHECK_GROUP_NORM, /* tokens, channels, groups, activation */
  GRAFT_CHECK_LAYER_NORM, /* tokens, channels */
  GRAFT_CHECK_ACTIVATE,   /* tokens, channels, activation, spread */
  GRAFT_CHECK_GATE,       /* the same, and the half that is activated */
  GRAFT_CHECK_GATED,      /* tokens, channels, activation */
  GRAFT_CHECK_RMS_NORM,   /* tokens, heads, head size */
  GRAFT_CHECK_FUSED_NORM, /* the same, and the segments that are modulated apart */
  GRAFT_CHECK_ROTATE,     /* tokens, heads, head size, whether by halves */
  GRAFT_CHECK_PATCH,      /* rows, columns, channels, whether pixels come first */
  GRAFT_CHECK_SLICE,      /* tokens, more tokens, channels */
  GRAFT_CHECK_MODULATE,   /* tokens, channels */
  GRAFT_CHECK_CONCAT,     /* tokens, channels, more channels */
  GRAFT_CHECK_STREAMS,    /* tokens, more tokens, heads, head size, batch */
  GRAFT_CHECK_SEAM,       /* tokens, more tokens, heads, head size, GraftOpCheckMask, batch */
  GRAFT_CHECK_STACK,      /* tokens, in, the out of each of three pieces */
  GRAFT_CHECK_SKIP,       /* rows, columns, channels */
  GRAFT_CHECK_UPSAMPLE,   /* rows, columns, channels */
  GRAFT_CHECK_EMBED,      /* tokens, channels */
  GRAFT_CHECK_SINUSOID,   /* channels */
  GRAFT_CHECK_DROPOUT,    /* tokens, channels */
  GRAFT_CHECK_KRONECKER,  /* tokens, parts, channels of each, what those become */
  GRAFT_CHECK_MAGNITUDES, /* tokens, channels, the weight's in, rank */
  GRAFT_CHECK_INT8,       /* tokens, in, out */
  GRAFT_CHECK_UNPACKING,  /* tokens, channels, layers */
  GRAFT_CHECK_OPTIMIZER,  /* out, in, its GraftOp */
} GraftOpCheckKind;

typedef enum {
  GRAFT_CHECK_CAUSAL = 1 << 0,
  GRAFT_CHECK_RANGES = 1 << 1,
  GRAFT_CHECK_MASK = 1 << 2,
} GraftOpCheckMask;

typedef struct {
  const char *name;
  GraftOpCheckKind kind;
  int sizes[7];
} GraftOpCheckCase;

typedef struct {
  GraftCapabilities capabilities; /* of its back end */
  GraftPlan *plan;
  GPtrArray *values; /* by tensor id: what goes in or comes out, in fp32 or int32; else NULL */
  gint64 n_parameters;
  float *slots[GRAFT_N_SLOTS]; /* those laid out as the masters are, as the step left them */
} GraftOpCheck;

/* With this seed a large tensor's values repeat, which is quicker and does for timing. */
#define GRAFT_QUICK_SEED G_MAXUINT64

/* The values follow from @seed. Frozen tensors are stored as @storage. */
GraftOpCheck *graft_op_check_run(const GraftOpCheckCase *test, GraftDataType precision,
                                 GraftDataType storage, guint64 seed, GraftBackend *backend,
                                 GError **error);
void graft_op_check_free(GraftOpCheck *check);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftOpCheck, graft_op_check_free)

/* The largest relative error of any output, gradient or state. Infinite if one is not a number. */
double graft_op_check_distance(const GraftOpCheck *check, const GraftOpCheck *reference);

/* The distance that rounding alone can explain. */
double graft_op_check_tolerance(GraftDataType precision);
