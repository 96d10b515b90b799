/* Tensors as they lie in a safetensors or GGUF file. */
#pragma once

#include "graph/tensor.h"
#include "io/json.h"

#define GRAFT_METADATA_KEY "__metadata__"

typedef struct GraftSafetensors GraftSafetensors;

typedef struct GraftStoredTensor GraftStoredTensor;

/* Of a weight whose data is only codes. io/weights/repack.h joins them with their scales. */
typedef struct {
  const GraftStoredTensor *scales; /* one for the tensor, or one for each row, unless @tiled */
  gboolean tiled;                  /* a byte for each few values, in the tiles that cuBLAS reads */
  int group;                       /* values that ConvRot has rotated together */
  gint64 first_row;                /* in the matrix that the scales are for */
} GraftSeparateScales;

struct GraftStoredTensor {
  const char *name;
  const char *dtype; /* as the file spells it */
  gboolean usable;   /* whether @type is valid: floating point, or a quantised one */
  GraftDataType type;
  float scale; /* of the values; only a network's weight in fp8 or NVFP4 has one other than 1 */
  GraftShape shape;
  const void *data; /* at any alignment */
  gsize size;
  const GraftSafetensors *file;
  int paired_heads; /* if not 0: its rows are so many heads, each with its halves interleaved */
  float (*restore)(float value); /* if not NULL: gives what each stored value stands for */
  GraftSeparateScales separate;
};

struct GraftSafetensors {
  char *path;
  GMappedFile *mapping;
  json_t *header;
  GPtrArray *tensors; /* in the header's order */
  GHashTable *by_name;
  gboolean is_only_header;
};

/* Fails if a side of @shape is negative, or if any product of sides is above GRAFT_MAX_BYTES. */
static inline gboolean
graft_stored_shape_count(GraftShape shape, gint64 *elements)
{
  gint64 bound = 1; /* a side of 0 must not hide the size of the others */

  for (int i = 0; i < shape.rank; i++)
    if (shape.dims[i] != 0 && !graft_size_scale(&bound, shape.dims[i]))
      return FALSE;
  *elements = graft_shape_elements(shape);
  return TRUE;
}

#define graft_refuse_damaged_tensor(error, path, name)                                           \
  graft_refuse(error, _("“%s” is damaged at the tensor “%s”. Download or copy it again."), path, \
               name)
