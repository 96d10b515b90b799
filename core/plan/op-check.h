/* A trial is a small training step around one operation, on random values. Its outcome on one back
 * end can be held against that on another, or against a reference. */
#pragma once

#include "plan/engine.h"

/* Each with the meaning of its sizes. */
typedef enum {
  GRAFT_TRY_LINEAR,     /* tokens, in, out, whether the weight and the bias are trained */
  GRAFT_TRY_LORA,       /* tokens, in, out, rank */
  GRAFT_TRY_CONV,       /* rows, columns, in, out, stride, padding, whether it is trained */
  GRAFT_TRY_ATTENTION,  /* queries, keys, heads, head size, GraftTrialSight, batch */
  GRAFT_TRY_GROUP_NORM, /* tokens, channels, groups, activation */
  GRAFT_TRY_LAYER_NORM, /* tokens, channels */
  GRAFT_TRY_ACTIVATE,   /* tokens, channels, activation, spread */
  GRAFT_TRY_GATE,       /* the same, and the half that is activated */
  GRAFT_TRY_GATED,      /* tokens, channels, activation */
  GRAFT_TRY_RMS_NORM,   /* tokens, heads, head size */
  GRAFT_TRY_FUSED_NORM, /* the same, and the segments that are modulated apart */
  GRAFT_TRY_ROTATE,     /* tokens, heads, head size, whether by halves */
  GRAFT_TRY_PATCH,      /* rows, columns, channels, whether pixels come first */
  GRAFT_TRY_SLICE,      /* tokens, more tokens, channels */
  GRAFT_TRY_MODULATE,   /* tokens, channels */
  GRAFT_TRY_CONCAT,     /* tokens, channels, more channels */
  GRAFT_TRY_STREAMS,    /* tokens, more tokens, heads, head size, batch */
  GRAFT_TRY_SEAM,       /* tokens, more tokens, heads, head size, GraftTrialSight, batch */
  GRAFT_TRY_STACK,      /* tokens, in, the out of each of three pieces */
  GRAFT_TRY_SKIP,       /* rows, columns, channels */
  GRAFT_TRY_UPSAMPLE,   /* rows, columns, channels */
  GRAFT_TRY_EMBED,      /* tokens, channels */
  GRAFT_TRY_SINUSOID,   /* channels */
  GRAFT_TRY_DROPOUT,    /* tokens, channels */
  GRAFT_TRY_KRONECKER,  /* tokens, parts, channels of each, what those become */
  GRAFT_TRY_MAGNITUDES, /* tokens, channels, the weight's in, rank */
  GRAFT_TRY_INT8,       /* tokens, in, out */
  GRAFT_TRY_UNPACKING,  /* tokens, channels, layers */
  GRAFT_TRY_OPTIMISER,  /* out, in, its GraftOp */
} GraftTrialKind;

typedef enum {
  GRAFT_TRY_CAUSAL = 1 << 0,
  GRAFT_TRY_RANGES = 1 << 1,
  GRAFT_TRY_MASK = 1 << 2,
} GraftTrialSight;

typedef struct {
  const char *name;
  GraftTrialKind kind;
  int sizes[7];
} GraftTrialCase;

typedef struct {
  GraftPlan *plan;
  GPtrArray *values; /* by tensor id: what goes in or comes out, in fp32 or int32; else NULL */
  gint64 bank_elements;
  float *planes[GRAFT_N_PLANES]; /* those laid out as the masters are, as the step left them */
} GraftTrial;

/* With this seed a large tensor's values repeat, which is quicker and does for timing. */
#define GRAFT_QUICK_SEED G_MAXUINT64

/* The values follow from @seed. Frozen tensors are stored as @storage. */
GraftTrial *graft_trial_run(const GraftTrialCase *test, GraftDataType precision,
                            GraftDataType storage, guint64 seed, GraftBackend *backend,
                            GError **error);
void graft_trial_free(GraftTrial *trial);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftTrial, graft_trial_free)

/* The largest relative error of any output, gradient or state. Infinite if one is not a number. */
double graft_trial_distance(const GraftTrial *trial, const GraftTrial *reference);

/* The distance that rounding alone can explain. */
double graft_trial_tolerance(GraftDataType precision);
