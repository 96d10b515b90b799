/* Which layers carry an adapter, and where its tensors lie in the parameter buffer. The values that
 * are trained belong to the engine. A layer's weight W becomes
 *
 *   in a LoRA   W + scale·B·A
 *   in a DoRA   the same, with each row brought to a norm of its own (Liu et al., 2024)
 *   in a LoKr   W + scale·(K ⊗ B·A), or W + scale·(K ⊗ A) if it has no B (Yeh et al., 2024)
 *
 * A layer that is trained whole has A in place of W, and a bias of its own. Two more kinds come
 * only from other trainers' files. A DoRA on the input axis is a LoRA or a LoKr with a gain for
 * each column. A difference is an A that is added to any one tensor, such as a bias or a norm's
 * gain. */
#pragma once

#include "graph/update.h"
#include "io/weights/safetensors.h"

/* What can carry an adapter: a linear layer or a convolution, or for a difference any tensor. */
typedef struct {
  char *path;         /* diffusers' name, with its component: "unet.mid_block.resnets.0.conv1" */
  GraftShape shape;   /* of its weight: [out, in] or [out, in, side, side] */
  gboolean is_tensor; /* its path is a tensor's, such as "unet.conv_in.bias", and so is its shape */
  gboolean is_whole;  /* it is trained in full */
  const GraftStoredTensor *weight, *bias; /* NULL when only planning; only a whole layer has both */
} GraftLayer;

void graft_layer_free(GraftLayer *layer);

static inline gboolean
graft_layer_has_window(const GraftLayer *layer)
{
  return layer->shape.rank == 4 && layer->shape.dims[2] > 1;
}

/* The layers that are one in native names, such as q, k and v: its rows are theirs, in this
 * order. Only the last may have more rows than the others. */
typedef struct {
  const GraftLayer *layers[GRAFT_MAX_PIECES + 1];
  int count;
  gboolean swapped; /* the two halves of a layer's rows change places */
} GraftFusedLayers;

/* Where a fused layer has @row of the @layer whose rows start at its @first. */
static inline gint64
graft_fused_row(const GraftLayer *layer, gint64 first, gboolean swapped, gint64 row)
{
  gint64 rows = layer->shape.dims[0];
  return first + (swapped ? (row + rows / 2) % rows : row);
}

typedef struct {
  GraftShape shape; /* of rank 0 if the adapter does without */
  gint64 offset;    /* in elements */
} GraftFactor;

static inline gint64
graft_factor_count(GraftFactor factor)
{
  return factor.shape.rank > 0 ? graft_shape_elements(factor.shape) : 0;
}

/* What a DoRA's magnitudes are divided by, to give the factor of each row. */
typedef enum {
  GRAFT_DORA_ADAPTED, /* the row's norm in W + scale·B·A, as in the paper, peft and training */
  GRAFT_DORA_BASE,    /* its norm in W, as ComfyUI has it */
  GRAFT_DORA_UNIT,
  GRAFT_N_DORA_NORMS,
} GraftDoraNorm;

#define GRAFT_N_FACTORS 6
#define GRAFT_FACTOR_LETTERS "ABKMCG"

typedef struct {
  const GraftLayer *layer;
  guint index; /* in its LoRA */
  union {
    struct {
      GraftFactor a, b;       /* [rank, in, …] and [out, rank, …] */
      GraftFactor kronecker;  /* [parts of out, parts of in]; A and B then take one part each */
      GraftFactor magnitudes; /* [out] */
      GraftFactor bias;       /* [out] */
      GraftFactor gains;      /* [in] */
    };
    GraftFactor factors[GRAFT_N_FACTORS];
  };
  float scale;
  float strength; /* multiplies all that a DoRA changes, which its scale cannot */
  GraftDoraNorm norm;
  GraftDoraNorm initial_norm; /* of the values that training starts from, until it does */
  GraftFusedLayers fused;     /* of a LoKr that several layers share, from @layer on; or empty */
  guint first_sibling;        /* the first adapter that was cut from the same fused one */
} GraftAdapter;

/* Visits the factors that @adapter has, as the numbers @f. */
#define GRAFT_FOR_FACTORS(f, adapter)            \
  for (gint f = 0; (f) < GRAFT_N_FACTORS; (f)++) \
    if ((adapter)->factors[f].shape.rank > 0)

static inline gboolean
graft_is_dora(const GraftAdapter *adapter)
{
  return adapter->magnitudes.shape.rank > 0;
}

static inline gboolean
graft_is_lokr(const GraftAdapter *adapter)
{
  return adapter->kronecker.shape.rank > 0;
}

static inline gboolean
graft_has_gains(const GraftAdapter *adapter)
{
  return adapter->gains.shape.rank > 0;
}

static inline gboolean
graft_is_difference(const GraftAdapter *adapter)
{
  return adapter->layer->is_tensor;
}

static inline gboolean
graft_is_whole(const GraftAdapter *adapter)
{
  return adapter->layer->is_whole;
}

/* 0 if it has no B. */
static inline gint64
graft_adapter_rank(const GraftAdapter *adapter)
{
  return adapter->b.shape.rank > 0 ? adapter->a.shape.dims[0] : 0;
}

typedef struct {
  GPtrArray *adapters;
  GHashTable *by_path;
  gint64 elements; /* of the parameter buffer */
  float *values;   /* as many, if it comes from a file */
  gboolean has_magnitudes, has_gains;
  char *notice; /* on what its file holds besides, or NULL */

  /* If it is trained. */
  GraftOptimizerLayout *optimizer;
  float dropout;
  guint64 seed;
} GraftLora;

/* LoRAs with values, which apply as they are. Any may be NULL. */
typedef struct {
  const GraftLora *loras[2];
} GraftFrozenLoras;

GraftLora *graft_lora_new(void);
void graft_lora_free(GraftLora *lora);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftLora, graft_lora_free)

typedef struct {
  gint64 rank; /* 0 in a LoKr without B */
  float scale;
  gboolean has_magnitudes;
  gint64 parts[2]; /* the shape of a LoKr's K, which divides that of the layer; otherwise 0 */
  gboolean has_gains;
  GraftFusedLayers fused;
} GraftAdapterSpec;

GraftAdapterSpec graft_adapter_spec(const GraftAdapter *adapter);

/* A LoKr as LyCORIS and peft shape it. A negative @factor gives the squarest parts. */
GraftAdapterSpec graft_lokr_spec(const GraftLayer *layer, gint64 rank, float scale, int factor);

/* @layer must outlive @lora. A tensor, or a layer that is trained whole, has no use for a spec. */
GraftAdapter *graft_lora_add(GraftLora *lora, const GraftLayer *layer, GraftAdapterSpec spec);
const GraftAdapter *graft_lora_find(const GraftLora *lora, const char *path);

/* The shape that factor @f has in files and in other trainers. */
GraftShape graft_adapter_published_shape(const GraftAdapter *adapter, int f);

/* Whether q, k and v should be matmuls of their own. A DoRA of either axis needs its layer's weight
 * alone, and a LoKr cuts its result's rows into runs, so it would copy its part of a stack. @lora
 * may be NULL. */
gboolean graft_lora_prevents_stacking(const GraftLora *lora);

/* Once it has all its adapters. */
void graft_lora_set_optimizer(GraftLora *lora, GraftOptimizerKind kind, gboolean averages);

/* The slot that validation, samples and files take. */
static inline GraftSlot
graft_lora_result_slot(const GraftLora *lora)
{
  return lora->optimizer != NULL && lora->optimizer->averages ? GRAFT_SLOT_AVERAGE
                                                              : GRAFT_SLOT_MASTERS;
}

/* The starting values, with which the model is unchanged. Magnitudes have the unit norm. */
float *graft_lora_initial_values(const GraftLora *lora, guint64 seed);

/* The random stream of dropout in batch @index of the run, or in the class batch beside it. */
guint64 graft_lora_dropout_key(const GraftLora *lora, gint64 index, gboolean is_class);
