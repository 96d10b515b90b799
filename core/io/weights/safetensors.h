/* The safetensors format: a length, a JSON header, then raw tensors. Files are mapped, not read.
 * A GGUF file opens as if it were one. */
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
  GraftSeparateScales separate;
};

struct GraftSafetensors {
  char *path;
  GMappedFile *mapping;
  json_t *header;
  GPtrArray *tensors; /* in the header's order */
  GHashTable *by_name;
};

GraftSafetensors *graft_safetensors_open(const char *path, GError **error);
void graft_safetensors_free(GraftSafetensors *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftSafetensors, graft_safetensors_free)

const GraftStoredTensor *graft_safetensors_find(const GraftSafetensors *file, const char *name);
const char *graft_safetensors_metadata(const GraftSafetensors *file, const char *key);

/* Fails if a side of @shape is negative, or if any product of sides is above GRAFT_MAX_BYTES. */
gboolean graft_stored_shape_count(GraftShape shape, gint64 *elements);

/* Hands the file's pages back to the system. They return when they are next read. */
void graft_safetensors_evict(const GraftSafetensors *file);

/* Collects fp32 tensors for one file. It borrows their data until it is saved. */
typedef struct GraftTensorWriter GraftTensorWriter;

GraftTensorWriter *graft_tensor_writer_new(void);
void graft_tensor_writer_free(GraftTensorWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftTensorWriter, graft_tensor_writer_free)

void graft_tensor_writer_add(GraftTensorWriter *writer, GraftShape shape, const float *data,
                             const char *name_format, ...) G_GNUC_PRINTF(4, 5);

/* The same, with data that the file owns and the caller fills. */
float *graft_tensor_writer_add_new(GraftTensorWriter *writer, GraftShape shape, const char *name);

/* Adds [batch, rows, columns, channels] as [batch, channels, rows, columns], as PyTorch has it. */
void graft_tensor_writer_add_planar(GraftTensorWriter *writer, GraftShape shape, const float *data,
                                    const char *name);
void graft_tensor_writer_set(GraftTensorWriter *writer, const char *key, const char *value_format,
                             ...) G_GNUC_PRINTF(3, 4);
gboolean graft_tensor_writer_save(GraftTensorWriter *writer, const char *path, GError **error);
