#include "io/weights/gguf.h"

#include "base/file.h"
#include "io/weights/llama-cpp.h"

#define MAX_ENTRIES 100000 /* keys, and tensors */
#define MAX_HEADER_BYTES (100 * GRAFT_MIB)
#define MAX_NAME_BYTES 1024
#define MAX_TEXT_BYTES GRAFT_MIB /* longer values are passed over */
#define MAX_ALIGNMENT (1 << 24)

/* Kinds of values. The others are whole numbers. */
enum { FLOAT32 = 6, STRING = 8, ARRAY = 9, FLOAT64 = 12, N_KINDS };

static const struct {
  guint32 number;
  GraftDataType type;
} types[] = {
  {0, GRAFT_F32},   {1, GRAFT_F16},   {2, GRAFT_Q4_0},  {3, GRAFT_Q4_1},  {6, GRAFT_Q5_0},
  {7, GRAFT_Q5_1},  {8, GRAFT_Q8_0},  {10, GRAFT_Q2_K}, {11, GRAFT_Q3_K}, {12, GRAFT_Q4_K},
  {13, GRAFT_Q5_K}, {14, GRAFT_Q6_K}, {28, GRAFT_F64},  {30, GRAFT_BF16},
};

/* After a fault, it reads only zeros. */
typedef struct {
  const char *bytes;
  gsize at, end;
  gboolean damaged;
  json_t *keys; /* texts, whole numbers, and short lists of those */
} Reader;

static const char *
take(Reader *reader, guint64 size)
{
  reader->damaged |= size > reader->end - reader->at;
  if (reader->damaged)
    return NULL;
  reader->at += size;
  return reader->bytes + reader->at - size;
}

static guint64
read_number(Reader *reader, gsize size)
{
  const char *bytes = take(reader, size);
  guint64 number = 0;

  if (bytes != NULL)
    memcpy(&number, bytes, size);
  return number;
}

/* NULL if it is over the @limit, or no text. */
static char *
read_text(Reader *reader, gsize limit)
{
  guint64 length = read_number(reader, 8);
  const char *bytes = take(reader, length);

  return bytes != NULL && length <= limit && g_utf8_validate_len(bytes, length, NULL)
           ? g_strndup(bytes, length)
           : NULL;
}

/* NULL for a value that is of no use. */
static json_t *
read_scalar(Reader *reader, guint64 kind, gboolean wanted)
{
  static const gsize sizes[N_KINDS] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

  if (kind == STRING) {
    g_autofree char *text = read_text(reader, wanted ? MAX_TEXT_BYTES : 0);
    return text != NULL && wanted ? json_string(text) : NULL;
  }
  if (kind >= N_KINDS || kind == ARRAY) {
    reader->damaged = TRUE;
    return NULL;
  }

  guint64 number = read_number(reader, sizes[kind]);
  return wanted && kind != FLOAT32 && kind != FLOAT64 ? json_integer((json_int_t) number) : NULL;
}

static json_t *
read_value(Reader *reader)
{
  guint64 kind = read_number(reader, 4);

  if (kind != ARRAY)
    return read_scalar(reader, kind, TRUE);
  kind = read_number(reader, 4);

  guint64 count = read_number(reader, 8);
  json_t *list = json_array();

  for (guint64 i = 0; i < count && !reader->damaged; i++)
    json_array_append_new(list, read_scalar(reader, kind, count <= GRAFT_MAX_RANK));
  return list;
}

static void
read_keys(Reader *reader, guint64 count)
{
  for (guint64 i = 0; i < count && !reader->damaged; i++) {
    g_autofree char *key = read_text(reader, MAX_NAME_BYTES);

    reader->damaged |= key == NULL;
    if (key != NULL)
      json_object_set_new(reader->keys, key, read_value(reader));
  }
}

/* GGUF lists sides from the innermost on. ComfyUI-GGUF folds tensors to fit the blocks, and keeps
 * the shape that they had in a key. Returns the number of values. */
static gint64
read_shape(Reader *reader, const char *name, GraftShape *shape)
{
  g_autofree char *key = g_strconcat("comfy.gguf.orig_shape.", name, NULL);
  const json_t *original = json_object_get(reader->keys, key);
  guint64 rank = read_number(reader, 4);
  gint64 count = 1, unfolded = 1;

  reader->damaged |= rank > GRAFT_MAX_RANK;
  shape->rank = reader->damaged ? 0 : (int) rank;
  for (int i = shape->rank - 1; i >= 0; i--)
    shape->dims[i] = (gint64) read_number(reader, 8);
  reader->damaged |= !graft_stored_shape_count(*shape, &count);
  if (original == NULL)
    return count;

  *shape = (GraftShape){.rank = (int) json_array_size(original)};
  for (int i = 0; i < shape->rank; i++)
    shape->dims[i] = json_integer_value(json_array_get(original, i));
  reader->damaged |= !graft_stored_shape_count(*shape, &unfolded) || unfolded != count;
  return count;
}

static gboolean
refuse_header(const GraftSafetensors *file, GError **error)
{
  return graft_refuse(
    error, _("“%s” is a GGUF file that is damaged or cut short. Download or copy it again."),
    file->path);
}

static gboolean
read_tensor(Reader *reader, GraftSafetensors *file, GArray *offsets, GError **error)
{
  g_autofree char *stored_name = read_text(reader, MAX_NAME_BYTES);
  GraftStoredTensor tensor = {.scale = 1, .file = file};

  if (stored_name == NULL)
    return refuse_header(file, error);

  g_autoptr(GString) name = g_string_new(stored_name);
  gint64 count = read_shape(reader, stored_name, &tensor.shape);
  guint32 number = read_number(reader, 4);
  guint64 offset = read_number(reader, 8);

  for (gsize i = 0; i < G_N_ELEMENTS(types); i++) {
    if (types[i].number == number) {
      tensor.usable = TRUE;
      tensor.type = types[i].type;
    }
  }
  reader->damaged |= !graft_llama_cpp_adapt(reader->keys, name, &tensor);
  if (reader->damaged || count % graft_type_block(tensor.type) != 0 ||
      json_object_get(file->header, name->str) != NULL)
    return refuse_header(file, error);
  if (!tensor.usable)
    return graft_refuse(
      error,
      _("“%s” stores “%s” in GGUF type %u, which Graft cannot read. Use a version "
        "in Q8_0, Q5_0, Q5_1, Q4_0, Q4_1, or Q2_K to Q6_K."),
      file->path, stored_name, number);

  json_object_set_new(file->header, name->str, json_null()); /* which then owns the name */
  tensor.name = json_object_iter_key(json_object_iter_at(file->header, name->str));
  tensor.dtype = graft_type_name(tensor.type);
  tensor.size = graft_type_bytes(tensor.type, count);
  g_array_append_val(offsets, offset);
  g_ptr_array_add(file->tensors, g_memdup2(&tensor, sizeof tensor));
  return TRUE;
}

gboolean
graft_gguf_read(GraftSafetensors *file, GError **error)
{
  gsize size = g_mapped_file_get_length(file->mapping);
  Reader reader = {g_mapped_file_get_contents(file->mapping), strlen("GGUF"),
                   MIN(size, MAX_HEADER_BYTES), .keys = json_object()};
  g_autoptr(GArray) offsets = g_array_new(FALSE, FALSE, sizeof(guint64));
  guint32 version = read_number(&reader, 4);
  guint64 n_tensors = read_number(&reader, 8), n_keys = read_number(&reader, 8);

  file->header = json_pack("{s:o}", GRAFT_METADATA_KEY, reader.keys);
  if (!reader.damaged && version != 2 && version != 3)
    return graft_refuse(
      error,
      _("“%s” is in version %u of GGUF, which Graft cannot read. Use one in version 2 or 3."),
      file->path, version);
  reader.damaged |= n_tensors > MAX_ENTRIES || n_keys > MAX_ENTRIES;
  read_keys(&reader, n_keys);
  if (json_integer_value(json_object_get(reader.keys, "split.count")) > 1)
    return graft_refuse(error, _("“%s” is one part of a split GGUF file. Merge the parts first."),
                        file->path);

  const json_t *stated = json_object_get(reader.keys, "general.alignment");
  json_int_t alignment = stated != NULL ? json_integer_value(stated) : 32;
  if (reader.damaged || alignment < 1 || alignment > MAX_ALIGNMENT)
    return refuse_header(file, error);
  for (guint64 i = 0; i < n_tensors; i++)
    if (!read_tensor(&reader, file, offsets, error))
      return FALSE;

  gsize start = graft_round_up((gint64) reader.at, alignment);
  for (guint i = 0; i < offsets->len; i++) {
    GraftStoredTensor *tensor = file->tensors->pdata[i];
    guint64 offset = g_array_index(offsets, guint64, i);

    if (offset > size || start + offset + tensor->size > size)
      return refuse_header(file, error);
    tensor->data = reader.bytes + start + offset;
    g_hash_table_insert(file->by_name, (gpointer) tensor->name, tensor);
  }
  return TRUE;
}
