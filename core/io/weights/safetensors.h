/* The safetensors format: a length, a JSON header, then raw tensors. Files are mapped, not read.
 * A GGUF file opens as if it were one. */
#pragma once

#include "io/weights/stored-tensor.h"

GraftSafetensors *graft_safetensors_open(const char *path, GError **error);
void graft_safetensors_free(GraftSafetensors *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftSafetensors, graft_safetensors_free)

/* The bytes before the first tensor, as the first eight of a file give them. */
gsize graft_safetensors_header_size(GBytes *start);

/* Stands for a file of @size bytes of which only the @header is here. All its values are 0. */
GraftSafetensors *graft_safetensors_open_header(const char *name, GBytes *header, gint64 size,
                                                GError **error);

const GraftStoredTensor *graft_safetensors_find(const GraftSafetensors *file, const char *name);
const char *graft_safetensors_metadata(const GraftSafetensors *file, const char *key);

/* Hands the file's pages back to the system. They return when they are next read. */
void graft_safetensors_evict(const GraftSafetensors *file);

/* Collects tensors for one file. It borrows those in fp32 until it is saved. */
typedef struct GraftTensorWriter GraftTensorWriter;

GraftTensorWriter *graft_tensor_writer_new(void);
void graft_tensor_writer_free(GraftTensorWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftTensorWriter, graft_tensor_writer_free)

void graft_tensor_writer_add(GraftTensorWriter *writer, GraftShape shape, const float *data,
                             const char *name_format, ...) G_GNUC_PRINTF(4, 5);

/* The same, with data that the file owns and the caller fills. */
float *graft_tensor_writer_add_new(GraftTensorWriter *writer, GraftShape shape, const char *name);

/* Adds a copy of @data that is rounded to @type: fp32, fp16 or bf16. */
void graft_tensor_writer_add_as(GraftTensorWriter *writer, GraftDataType type, GraftShape shape,
                                const float *data, const char *name);

/* Adds [batch, rows, columns, channels] as [batch, channels, rows, columns], as PyTorch has it. */
void graft_tensor_writer_add_planar(GraftTensorWriter *writer, GraftShape shape, const float *data,
                                    const char *name);
void graft_tensor_writer_set(GraftTensorWriter *writer, const char *key, const char *value_format,
                             ...) G_GNUC_PRINTF(3, 4);
gboolean graft_tensor_writer_save(GraftTensorWriter *writer, const char *path, GError **error);
