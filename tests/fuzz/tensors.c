/* Safetensors and GGUF files, down to their values. */
#include "fuzz.h"
#include "io/weights/quantised.h"
#include "io/weights/repack.h"

#include <sys/mman.h>
#include <unistd.h>

/* ASan does not watch mapped files. So the linker leads the parser here, to the same bytes on the
 * heap, and the file only has their length. */
static const char *contents;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
const char *__wrap_g_mapped_file_get_contents(GMappedFile *file);

const char *
__wrap_g_mapped_file_get_contents(GMappedFile *file)
{
  return contents;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void
read_tensor(GraftStoredTensor *tensor, const json_t *layers, gsize file_size)
{
  gsize offset = (const char *) tensor->data - contents;
  gint64 count = 1;

  g_assert_true(offset <= file_size && tensor->size <= file_size - offset);
  g_assert_true(graft_safetensors_find(tensor->file, tensor->name) == tensor);
  for (int i = tensor->shape.rank; i-- > 0;) { /* the other way round than the parser */
    g_assert_cmpint(tensor->shape.dims[i], >=, 0);
    g_assert_false(__builtin_mul_overflow(count, tensor->shape.dims[i], &count));
  }
  if (!graft_quantised_interpret(tensor, layers, NULL) || !tensor->usable || count == 0)
    return;
  if (!graft_needs_repacking(tensor))
    g_assert_cmpuint(graft_type_bytes(tensor->type, count), ==, tensor->size);

  g_autofree float *values = g_new(float, graft_shape_elements(tensor->shape));
  graft_stored_expand(tensor, 0, graft_shape_elements(tensor->shape), values);
}

static gboolean
read_file(const char *data, gsize size)
{
  int fd = memfd_create("tensors", 0);
  g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
  g_autoptr(GError) error = NULL;

  g_assert_no_errno(ftruncate(fd, (off_t) size));
  contents = data;

  g_autoptr(GraftSafetensors) file = graft_safetensors_open(path, &error);
  g_autoptr(json_t) layers = file != NULL ? graft_quantised_layers(file, NULL) : NULL;
  for (guint i = 0; file != NULL && i < file->tensors->len; i++)
    read_tensor(file->tensors->pdata[i], layers, size);
  close(fd);
  return fuzz_outcome(file != NULL, error);
}

/* A mutation seldom keeps the header's length right. So an input that starts with a brace gets the
 * length of its first line put in front. */
gboolean
fuzz_safetensors(const char *data, gsize size)
{
  const char *end = size > 0 && data[0] == '{' ? memchr(data, '\n', size) : NULL;

  if (end == NULL)
    return read_file(data, size);

  guint64 length = end + 1 - data;
  g_autofree char *whole = g_malloc(sizeof length + size);

  memcpy(mempcpy(whole, &length, sizeof length), data, size);
  return read_file(whole, sizeof length + size);
}

gboolean
fuzz_gguf(const char *data, gsize size)
{
  return size >= 4 && memcmp(data, "GGUF", 4) == 0 && read_file(data, size);
}
