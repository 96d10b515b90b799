#include "io/weights/safetensors.h"

#include "base/file.h"
#include "io/weights/gguf.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_HEADER_BYTES (100 * GRAFT_MIB)

G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN);

static gboolean
refuse_other_format(const char *path, const char *bytes, gsize size, GError **error)
{
  if (size >= 4 && (memcmp(bytes, "PK\3\4", 4) == 0 || bytes[0] == '\x80'))
    return graft_refuse(error,
                        _("“%s” is a pickle checkpoint, which can run code, so Graft never opens "
                          "one. Use the model’s .safetensors files."),
                        path);
  if (size >= 16 && memcmp(bytes, "version https://", 16) == 0)
    return graft_refuse(
      error, _("“%s” is only a Git LFS pointer. Run “git lfs pull” in its folder."), path);
  return graft_refuse(
    error,
    _("“%s” is not a safetensors file. Check that it is the right file, or download it again."),
    path);
}

static gboolean
refuse_truncated(const char *path, GError **error)
{
  return graft_refuse(error, _("“%s” is cut short. Download or copy it again."), path);
}

static gboolean
read_shape(const json_t *list, GraftShape *shape, gint64 *elements)
{
  if (!json_is_array(list) || json_array_size(list) > GRAFT_MAX_RANK)
    return FALSE;

  shape->rank = (int) json_array_size(list);
  for (int i = 0; i < shape->rank; i++) {
    shape->dims[i] = json_integer_value(json_array_get(list, i));
    if (!json_is_integer(json_array_get(list, i)))
      return FALSE;
  }
  return graft_stored_shape_count(*shape, elements);
}

static gboolean
read_entry(GraftSafetensors *file, const char *name, json_t *entry, gsize data_start,
           GError **error)
{
  static const char *const dtypes[] = {
    [GRAFT_F32] = "F32", [GRAFT_F16] = "F16",      [GRAFT_BF16] = "BF16",
    [GRAFT_F64] = "F64", [GRAFT_E4M3] = "F8_E4M3", [GRAFT_E5M2] = "F8_E5M2"};
  GraftStoredTensor tensor = {.name = name, .scale = 1, .file = file};
  json_int_t begin = 0, end = 0;
  json_t *shape = NULL;
  gint64 elements = 0;

  gboolean valid = json_unpack(entry, "{s:s, s:o, s:[II]}", "dtype", &tensor.dtype, "shape", &shape,
                               "data_offsets", &begin, &end) == 0 &&
                   read_shape(shape, &tensor.shape, &elements) && begin >= 0 && end >= begin;
  for (GraftDataType type = 0; valid && type < G_N_ELEMENTS(dtypes); type++) {
    if (g_strcmp0(tensor.dtype, dtypes[type]) == 0) {
      tensor.usable = TRUE;
      tensor.type = type;
      valid = (gsize) (end - begin) == elements * graft_type_size(type);
    }
  }
  if (!valid)
    return graft_refuse_damaged_tensor(error, file->path, name);
  if ((gsize) end > g_mapped_file_get_length(file->mapping) - data_start)
    return refuse_truncated(file->path, error);

  tensor.data = g_mapped_file_get_contents(file->mapping) + data_start + begin;
  tensor.size = end - begin;
  g_ptr_array_add(file->tensors, g_memdup2(&tensor, sizeof tensor));
  g_hash_table_insert(file->by_name, (gpointer) name, file->tensors->pdata[file->tensors->len - 1]);
  return TRUE;
}

static gboolean
read_header(GraftSafetensors *file, GError **error)
{
  const char *bytes = g_mapped_file_get_contents(file->mapping), *name;
  gsize size = g_mapped_file_get_length(file->mapping);
  guint64 length = 0;
  json_t *entry;

  if (size <= sizeof length)
    return refuse_truncated(file->path, error);
  if (memcmp(bytes, "GGUF", 4) == 0)
    return graft_gguf_read(file, error);
  memcpy(&length, bytes, sizeof length);
  if (bytes[sizeof length] != '{' || length > MAX_HEADER_BYTES)
    return refuse_other_format(file->path, bytes, size, error);
  if (length > size - sizeof length)
    return refuse_truncated(file->path, error);
  if (!graft_json_check_size(bytes + sizeof length, length, GRAFT_MAX_JSON_VALUES, file->path,
                             error))
    return FALSE;

  file->header = json_loadb(bytes + sizeof length, length, JSON_REJECT_DUPLICATES, NULL);
  if (file->header == NULL)
    return refuse_other_format(file->path, bytes, size, error);
  json_object_foreach (file->header, name, entry)
    if (!g_str_equal(name, GRAFT_METADATA_KEY) &&
        !read_entry(file, name, entry, sizeof length + length, error))
      return FALSE;
  return TRUE;
}

/* Takes the @mapping, which is NULL after an error. */
static GraftSafetensors *
open_mapped(const char *path, GMappedFile *mapping, GError **error)
{
  g_autoptr(GraftSafetensors) file = g_new0(GraftSafetensors, 1);

  file->path = g_strdup(path);
  file->tensors = g_ptr_array_new_with_free_func(g_free);
  file->by_name = g_hash_table_new(g_str_hash, g_str_equal);
  file->mapping = mapping;
  return file->mapping != NULL && read_header(file, error) ? g_steal_pointer(&file) : NULL;
}

GraftSafetensors *
graft_safetensors_open(const char *path, GError **error)
{
  return open_mapped(path, graft_file_map(path, error), error);
}

gsize
graft_safetensors_header_size(GBytes *start)
{
  guint64 length = 0;

  if (g_bytes_get_size(start) >= sizeof length)
    memcpy(&length, g_bytes_get_data(start, NULL), sizeof length);
  return sizeof length + (length <= MAX_HEADER_BYTES ? length : 0);
}

/* The rest of the file is a hole, which takes no memory. */
GraftSafetensors *
graft_safetensors_open_header(const char *name, GBytes *header, gint64 size, GError **error)
{
  int fd = memfd_create("header", MFD_CLOEXEC);
  gsize length = g_bytes_get_size(header);
  GMappedFile *mapping = NULL;

  if (fd >= 0 && write(fd, g_bytes_get_data(header, NULL), length) == (gssize) length &&
      ftruncate(fd, size) == 0)
    mapping = g_mapped_file_new_from_fd(fd, FALSE, error);
  else
    (void) graft_fail(error, _("Cannot check the header of “%s”: %s"), name, g_strerror(errno));
  if (fd >= 0)
    close(fd);

  GraftSafetensors *file = open_mapped(name, mapping, error);
  if (file != NULL)
    file->is_only_header = TRUE;
  return file;
}

void
graft_safetensors_free(GraftSafetensors *file)
{
  g_hash_table_unref(file->by_name);
  g_ptr_array_unref(file->tensors);
  json_decref(file->header);
  g_clear_pointer(&file->mapping, g_mapped_file_unref);
  g_free(file->path);
  g_free(file);
}

const GraftStoredTensor *
graft_safetensors_find(const GraftSafetensors *file, const char *name)
{
  return g_hash_table_lookup(file->by_name, name);
}

const char *
graft_safetensors_metadata(const GraftSafetensors *file, const char *key)
{
  return graft_json_get_string(json_object_get(file->header, GRAFT_METADATA_KEY), key);
}

void
graft_safetensors_evict(const GraftSafetensors *file)
{
  madvise(g_mapped_file_get_contents(file->mapping), g_mapped_file_get_length(file->mapping),
          MADV_DONTNEED);
}

struct GraftTensorWriter {
  json_t *header;
  GArray *parts; /* GOutputVector: the length, the header, then each tensor */
  GPtrArray *owned;
  json_int_t size;
};

GraftTensorWriter *
graft_tensor_writer_new(void)
{
  GraftTensorWriter *writer = g_new0(GraftTensorWriter, 1);

  writer->header = json_pack("{s:{}}", GRAFT_METADATA_KEY);
  writer->parts = g_array_set_size(g_array_new(FALSE, TRUE, sizeof(GOutputVector)), 2);
  writer->owned = g_ptr_array_new_with_free_func(g_free);
  return writer;
}

void
graft_tensor_writer_free(GraftTensorWriter *writer)
{
  json_decref(writer->header);
  g_array_unref(writer->parts);
  g_ptr_array_unref(writer->owned);
  g_free(writer);
}

static void
add_stored(GraftTensorWriter *writer, GraftDataType type, GraftShape shape, const void *data,
           const char *name)
{
  static const char *const dtypes[] = {
    [GRAFT_F32] = "F32", [GRAFT_F16] = "F16", [GRAFT_BF16] = "BF16"};
  GOutputVector part = {data, graft_type_bytes(type, graft_shape_elements(shape))};
  json_int_t begin = writer->size;
  json_t *dims = json_array();

  for (int i = 0; i < shape.rank; i++)
    json_array_append_new(dims, json_integer(shape.dims[i]));
  writer->size += (json_int_t) part.size;
  json_object_set_new(writer->header, name,
                      json_pack("{s:s, s:o, s:[II]}", "dtype", dtypes[type], "shape", dims,
                                "data_offsets", begin, writer->size));
  g_array_append_val(writer->parts, part);
}

void
graft_tensor_writer_add(GraftTensorWriter *writer, GraftShape shape, const float *data,
                        const char *name_format, ...)
{
  va_list arguments;

  va_start(arguments, name_format);
  g_autofree char *name = g_strdup_vprintf(name_format, arguments);
  va_end(arguments);
  add_stored(writer, GRAFT_F32, shape, data, name);
}

void
graft_tensor_writer_add_as(GraftTensorWriter *writer, GraftDataType type, GraftShape shape,
                           const float *data, const char *name)
{
  void *stored = g_malloc(graft_type_bytes(type, graft_shape_elements(shape)));

  graft_type_narrow(type, data, stored, graft_shape_elements(shape));
  g_ptr_array_add(writer->owned, stored);
  add_stored(writer, type, shape, stored, name);
}

float *
graft_tensor_writer_add_new(GraftTensorWriter *writer, GraftShape shape, const char *name)
{
  float *data = g_new(float, graft_shape_elements(shape));

  g_ptr_array_add(writer->owned, data);
  graft_tensor_writer_add(writer, shape, data, "%s", name);
  return data;
}

void
graft_tensor_writer_add_planar(GraftTensorWriter *writer, GraftShape shape, const float *data,
                               const char *name)
{
  gint64 pixels = 1, channels = shape.dims[shape.rank - 1];

  for (int axis = shape.rank - 1; axis > 1; axis--) {
    shape.dims[axis] = shape.dims[axis - 1];
    pixels *= shape.dims[axis];
  }
  shape.dims[1] = channels;

  float *planar = graft_tensor_writer_add_new(writer, shape, name);
  for (gint64 sample = 0; sample < shape.dims[0]; sample++)
    for (gint64 pixel = 0; pixel < pixels; pixel++)
      for (gint64 channel = 0; channel < channels; channel++)
        planar[(sample * channels + channel) * pixels + pixel] = *data++;
}

void
graft_tensor_writer_set(GraftTensorWriter *writer, const char *key, const char *value_format, ...)
{
  va_list arguments;

  va_start(arguments, value_format);
  g_autofree char *value = g_strdup_vprintf(value_format, arguments);
  va_end(arguments);
  json_object_set_new(json_object_get(writer->header, GRAFT_METADATA_KEY), key,
                      graft_json_string(value));
}

gboolean
graft_tensor_writer_save(GraftTensorWriter *writer, const char *path, GError **error)
{
  g_autofree char *text = graft_json_to_text(writer->header);
  g_autofree char *padded = g_strconcat(text, "       ", NULL);
  guint64 length = strlen(padded) / 8 * 8; /* aligns the tensors */
  GOutputVector *parts = &g_array_index(writer->parts, GOutputVector, 0);

  parts[0] = (GOutputVector){&length, sizeof length};
  parts[1] = (GOutputVector){padded, length};
  return graft_file_write_parts(path, parts, writer->parts->len, GRAFT_WRITE_DURABLE, error);
}
