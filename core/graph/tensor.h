/* Tensors as a graph sees them: a type, a shape and a role, but no place in memory.
 *
 * Channels come last everywhere. An image is [batch, rows, columns, channels] and a sequence is
 * [batch, tokens, channels], so a linear layer, a norm or attention takes either as it is. */
#pragma once

#include "base/size.h"
#include "graph/vocabulary.h"

#define GRAFT_MAX_RANK 6

/* Of one node. */
#define GRAFT_MAX_INPUTS 8
#define GRAFT_MAX_OUTPUTS 3
#define GRAFT_N_OPERANDS (GRAFT_MAX_INPUTS + GRAFT_MAX_OUTPUTS)

typedef struct {
  int rank;
  gint64 dims[GRAFT_MAX_RANK];
  GraftSeam seam; /* only graph/seams.c makes one, and gradients inherit it */
} GraftShape;

#define GRAFT_SHAPE(...) \
  ((GraftShape){sizeof((gint64[]){__VA_ARGS__}) / sizeof(gint64), .dims = {__VA_ARGS__}})

typedef enum {
  GRAFT_ROLE_COMPUTED,
  GRAFT_ROLE_INPUT,     /* the caller brings it to each run */
  GRAFT_ROLE_FROZEN,    /* a weight that never changes */
  GRAFT_ROLE_PARAMETER, /* lasts from run to run, in one slot of the parameter buffer */
} GraftRole;

/* The parameter buffer holds the trained tensors end to end, and their companions at the same
 * offsets. */
typedef enum {
  GRAFT_SLOT_MASTERS,
  GRAFT_SLOT_GRADIENTS,
  GRAFT_SLOT_AVERAGE,  /* of the masters over the steps */
  GRAFT_SLOT_STATE,    /* the optimizer's */
  GRAFT_SLOT_ROUNDED,  /* the masters or their average in 16 bits, for arithmetic in that precision
                        */
  GRAFT_SLOT_KV_CACHE, /* a language model's, in the graph's precision */
  GRAFT_N_SLOTS,
} GraftSlot;

static inline gboolean
graft_slot_has_own_layout(GraftSlot slot)
{
  return slot == GRAFT_SLOT_STATE || slot == GRAFT_SLOT_KV_CACHE;
}

typedef struct GraftGraph GraftGraph;
typedef struct GraftNode GraftNode;

typedef struct GraftTensor GraftTensor;

#define GRAFT_MAX_PIECES 3

typedef struct {
  gint64 row, channel;
} GraftCorner;

typedef struct {
  const void *stored;
  GraftDataType type;
  float scale;
} GraftStoredPiece;

struct GraftTensor {
  GraftGraph *graph;
  guint id;
  GraftRole role;
  GraftDataType type;
  GraftShape shape;
  gboolean needs_gradient; /* depends on a trained tensor */
  const char *port;        /* its name as an input or output of the graph */
  void (*fill)(void);      /* input: what fills it, if the caller need not; for the model's use */
  GraftNode *producer;     /* computed */
  union {
    const void *stored;    /* frozen: in the mapped file, or NULL when only planning */
    const void *fill_data; /* input: what its fill is given */
  };
  const void *identity;    /* frozen: the same in every graph that has this weight */
  float scale;             /* frozen in fp8: what the stored values are multiplied by */
  GraftSlot slot;          /* parameter */
  gint64 offset;           /* parameter: in elements */
  const GraftTensor *base; /* computed: the base, in whose memory it lies, or NULL */
  GraftCorner corner;      /* where it starts there */

  /* frozen: it may be a stack of several pieces of one shape, which lie apart in their file */
  int pieces;
  GraftStoredPiece more[GRAFT_MAX_PIECES - 1]; /* those after the first */
};

static inline gboolean
graft_type_is_fp8(GraftDataType type)
{
  return type == GRAFT_E4M3 || type == GRAFT_E5M2;
}

static inline gboolean
graft_type_is_quantised(GraftDataType type)
{
  return type >= GRAFT_E4M3;
}

#define GRAFT_LARGEST_BLOCK 256 /* values; a multiple of every type's block */

/* A type is stored in blocks of so many values, mostly one, and of so many bytes. */
gint64 graft_type_block(GraftDataType type);
gsize graft_type_size(GraftDataType type);

/* Of @count values in whole blocks. */
gsize graft_type_bytes(GraftDataType type, gint64 count);

/* Of a whole tensor, which is the only way to count GRAFT_INT8_ROWS. */
gsize graft_shape_bytes(GraftDataType type, GraftShape shape);

const char *graft_type_name(GraftDataType type);

/* Converts @count stored numbers, in whole blocks at any alignment, to fp32. */
void graft_type_widen(GraftDataType type, const void *stored, float *values, gint64 count);

/* The other way, to the nearest and to even at a tie. @stored may be @values. */
void graft_type_narrow(GraftDataType type, const float *values, void *stored, gint64 count);

/* Leaves in @values what @type can hold of them. */
void graft_type_round(GraftDataType type, float *values, gint64 count);

/* Widens @count values of what is @stored, from the @first, and multiplies them by @scale. */
void graft_type_expand(GraftDataType type, float scale, const void *stored, gint64 first,
                       gint64 count, float *values);

/* One piece of a frozen weight, as a weight of its own. */
GraftTensor graft_piece(const GraftTensor *weight, int index);

/* graft_type_expand() for a frozen weight, across its pieces. */
void graft_weight_expand(const GraftTensor *weight, gint64 first, gint64 count, float *values);

gint64 graft_shape_elements(GraftShape shape);
gboolean graft_shape_equal(GraftShape a, GraftShape b);
GraftShape graft_shape_with_channels(GraftShape shape, gint64 channels);
char *graft_shape_describe(GraftShape shape);

static inline gint64
graft_elements(const GraftTensor *tensor)
{
  return graft_shape_elements(tensor->shape);
}

static inline gsize
graft_bytes(const GraftTensor *tensor)
{
  if (tensor->type == GRAFT_INT8_ROWS) /* and so are all of its pieces */
    return graft_shape_bytes(tensor->type, tensor->shape);

  gint64 each = graft_elements(tensor) / MAX(tensor->pieces, 1);
  gsize bytes = graft_type_bytes(tensor->type, each);

  for (int i = 1; i < tensor->pieces; i++)
    bytes += graft_type_bytes(tensor->more[i - 1].type, each);
  return bytes;
}

static inline gint64
graft_batch(const GraftTensor *tensor)
{
  return tensor->shape.dims[0];
}

static inline gint64
graft_channels(const GraftTensor *tensor)
{
  return tensor->shape.dims[tensor->shape.rank - 1];
}

/* Vectors of channels in the whole batch. */
static inline gint64
graft_rows(const GraftTensor *tensor)
{
  return graft_shape_elements(graft_shape_with_channels(tensor->shape, 1));
}

/* Vectors of channels in one sample. A number for each sample, as a loss has, counts as one. */
static inline gint64
graft_tokens(const GraftTensor *tensor)
{
  return tensor->shape.rank > 1 ? graft_rows(tensor) / graft_batch(tensor) : 1;
}

static inline gint64
graft_row_of(const GraftTensor *tensor, gint64 sample, gint64 token)
{
  return graft_seam_row(tensor->shape.seam, graft_tokens(tensor), sample, token);
}

/* The seam by which @tensor's rows share those of @vectors. One row for all needs none, and what
 * has several rows for each sample is never given one. */
static inline GraftSeam
graft_seam_for(const GraftTensor *tensor, const GraftTensor *vectors)
{
  return vectors != NULL && graft_rows(vectors) > 1 ? tensor->shape.seam : (GraftSeam){0};
}

static inline const GraftTensor *
graft_base(const GraftTensor *tensor)
{
  return tensor->base != NULL ? tensor->base : tensor;
}

/* Elements from one row to the next. */
static inline gint64
graft_pitch(const GraftTensor *tensor)
{
  return graft_channels(tensor->base != NULL && graft_rows(tensor) > 1 ? tensor->base : tensor);
}

/* Bytes from the start of its base. */
static inline gsize
graft_part_offset(const GraftTensor *tensor)
{
  return (tensor->corner.row * graft_channels(graft_base(tensor)) + tensor->corner.channel) *
         graft_type_size(tensor->type);
}

/* The same for an operand, which may be NULL, that a matmul takes to be @width wide. */
static inline gint64
graft_pitch_as(const GraftTensor *tensor, gint64 width)
{
  return tensor != NULL && graft_channels(tensor) == width ? graft_pitch(tensor) : width;
}
