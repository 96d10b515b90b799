/* Weights whose scales lie apart from their codes, as ComfyUI stores them. Kernels read blocks that
 * hold both, so these are repacked. No value changes. */
#pragma once

#include "io/weights/safetensors.h"

/* Whether @tensor's data is not yet in the blocks of its type. */
static inline gboolean
graft_needs_repacking(const GraftStoredTensor *tensor)
{
  return tensor->separate.scales != NULL;
}

/* Whether a matrix of @shape is whole blocks of @type, in which no scale serves two rows. */
gboolean graft_can_repack(GraftDataType type, GraftShape shape);

/* Writes the blocks for @count values from the @first. Both are multiples of a block. */
void graft_repack(const GraftStoredTensor *tensor, gint64 first, gint64 count, guint8 *blocks);

/* Writes one @row in GRAFT_INT8_ROWS, if @tensor is in ConvRot with the span that those have. */
gboolean graft_repack_int8_row(const GraftStoredTensor *tensor, gint64 row, guint8 *to);

/* What @count values of any usable @tensor stand for, from the @first. */
void graft_stored_expand(const GraftStoredTensor *tensor, gint64 first, gint64 count,
                         float *values);

/* One value of a @tensor whose type has no blocks. */
float graft_stored_value(const GraftStoredTensor *tensor, gint64 index);

/* The size of a matrix of one-byte scales, once it is padded to cuBLAS's tiles. */
gsize graft_tiled_scale_bytes(gint64 rows, gint64 columns);
