#include "io/weights.h"

#include "base/file.h"

struct GraftWeights {
  char *path; /* the one file, or the shards' index */
  GPtrArray *files;
  GHashTable *by_name; /* GraftStoredTensor */
  GHashTable *claimed; /* a set of the same */
  GPtrArray *derived;  /* tensors that are made of the files' own, each one block with its data */
};

static gboolean
add_file(GraftWeights *weights, const char *path, GError **error)
{
  GraftSafetensors *file = graft_safetensors_open(path, error);

  if (file == NULL)
    return FALSE;
  g_ptr_array_add(weights->files, file);
  for (guint i = 0; i < file->tensors->len; i++) {
    GraftStoredTensor *tensor = file->tensors->pdata[i];
    g_hash_table_insert(weights->by_name, g_strdup(tensor->name), tensor);
  }
  return TRUE;
}

static gboolean
add_shards(GraftWeights *weights, GraftRepository *repository, const char *folder, GError **error)
{
  g_autoptr(json_t) index = graft_json_read(weights->path, error);
  g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
  const char *tensor;
  json_t *value;

  if (index == NULL)
    return FALSE;
  json_object_foreach (json_object_get(index, "weight_map"), tensor, value) {
    const char *shard = json_string_value(value);

    if (shard == NULL || strchr(shard, '/') != NULL)
      return graft_refuse(error,
                          _("“%s” is damaged at the tensor “%s”. Download or copy it again."),
                          weights->path, tensor);
    if (!g_hash_table_add(seen, (gpointer) shard))
      continue;

    g_autofree char *path =
      graft_repository_find(repository, folder, GRAFT_STRINGS(shard), NULL, error);
    if (path == NULL || !add_file(weights, path, error))
      return FALSE;
  }
  return TRUE;
}

GraftWeights *
graft_weights_open(GraftRepository *repository, const char *folder, const char *stem,
                   GError **error)
{
  static const char *const endings[] = {".safetensors", ".safetensors.index.json",
                                        ".fp16.safetensors", ".safetensors.index.fp16.json",
                                        ".safetensors.fp16.index.json"};
  g_auto(GStrv) names = g_new0(char *, G_N_ELEMENTS(endings) + 1);
  g_autoptr(GraftWeights) weights = g_new0(GraftWeights, 1);

  weights->files = g_ptr_array_new_with_free_func((GDestroyNotify) graft_safetensors_free);
  weights->by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  weights->claimed = g_hash_table_new(NULL, NULL);
  weights->derived = g_ptr_array_new_with_free_func(g_free);

  for (gsize i = 0; i < G_N_ELEMENTS(endings); i++)
    names[i] = g_strconcat(stem, endings[i], NULL);
  weights->path =
    graft_repository_find(repository, folder, (const char *const *) names, NULL, error);
  if (weights->path == NULL)
    return NULL;

  gboolean ok = g_str_has_suffix(weights->path, ".json")
                  ? add_shards(weights, repository, folder, error)
                  : add_file(weights, weights->path, error);
  return ok ? g_steal_pointer(&weights) : NULL;
}

void
graft_weights_free(GraftWeights *weights)
{
  g_ptr_array_unref(weights->derived);
  g_hash_table_unref(weights->claimed);
  g_hash_table_unref(weights->by_name);
  g_ptr_array_unref(weights->files);
  g_free(weights->path);
  g_free(weights);
}

void
graft_weights_rename(GraftWeights *weights, const char *old, const char *replacement)
{
  g_autoptr(GHashTable) before = weights->by_name;
  GHashTableIter iter;
  gpointer name, tensor;

  weights->by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  g_hash_table_iter_init(&iter, before);
  while (g_hash_table_iter_next(&iter, &name, &tensor)) {
    GString *respelled = g_string_new(name);

    g_string_replace(respelled, old, replacement, 1);
    g_hash_table_insert(weights->by_name, g_string_free(respelled, FALSE), tensor);
  }
}

static GraftShape
without_unit_sides(GraftShape shape)
{
  while (shape.rank > 1 && shape.dims[shape.rank - 1] == 1)
    shape.rank--;
  return shape;
}

/* [out, in, frames, rows, columns] → [out, in, rows, columns], which takes its place from now on.
 */
static GraftStoredTensor *
keep_last_frame(GraftWeights *weights, const char *name, const GraftStoredTensor *whole)
{
  const gint64 *dims = whole->shape.dims;
  gsize window = dims[3] * dims[4] * graft_type_size(whole->type);
  GraftStoredTensor *frame = g_malloc(sizeof *frame + whole->size / dims[2]);
  char *data = (char *) (frame + 1);

  *frame = *whole;
  frame->shape = GRAFT_SHAPE(dims[0], dims[1], dims[3], dims[4]);
  frame->size = whole->size / dims[2];
  frame->data = data;
  for (gsize i = 0; i * window < frame->size; i++)
    memcpy(data + i * window, (const char *) whole->data + ((i + 1) * dims[2] - 1) * window,
           window);
  g_ptr_array_add(weights->derived, frame);
  g_hash_table_insert(weights->by_name, g_strdup(name), frame);
  return frame;
}

const GraftStoredTensor *
graft_weights_claim(GraftWeights *weights, const char *name, GraftShape shape, GError **error)
{
  GraftStoredTensor *tensor = g_hash_table_lookup(weights->by_name, name);

  if (tensor == NULL)
    return graft_refuse_null(
      error, _("“%s” lacks the tensor “%s”. Check that it belongs with the config.json beside it."),
      weights->path, name);
  if (!tensor->usable)
    return graft_refuse_null(error,
                             _("“%s” stores “%s” as %s. Use a version in fp32, fp16 or bf16."),
                             tensor->file->path, tensor->name, tensor->dtype);
  if (tensor->shape.rank == 5 && shape.rank == 4 && tensor->shape.dims[2] > 1)
    tensor = keep_last_frame(weights, name, tensor);
  if (!graft_shape_equal(without_unit_sides(tensor->shape), without_unit_sides(shape))) {
    g_autofree char *found = graft_shape_describe(tensor->shape),
                    *wanted = graft_shape_describe(shape);
    return graft_refuse_null(error,
                             _("In “%s”, the tensor “%s” is %s instead of %s. Check that it "
                               "belongs with the config.json beside it."),
                             tensor->file->path, tensor->name, found, wanted);
  }
  g_hash_table_add(weights->claimed, tensor);
  return tensor;
}

gboolean
graft_weights_read(GraftWeights *weights, const char *name, float *values, gint64 count,
                   GError **error)
{
  const GraftStoredTensor *tensor = graft_weights_claim(weights, name, GRAFT_SHAPE(count), error);

  if (tensor != NULL)
    graft_type_widen(tensor->type, tensor->data, values, count);
  return tensor != NULL;
}

gboolean
graft_weights_check_all_claimed(const GraftWeights *weights, GError **error)
{
  for (guint f = 0; f < weights->files->len; f++) {
    const GraftSafetensors *file = weights->files->pdata[f];

    for (guint i = 0; i < file->tensors->len; i++) {
      const GraftStoredTensor *tensor = file->tensors->pdata[i];

      if (!g_hash_table_contains(weights->claimed, tensor))
        return graft_refuse(error,
                            _("“%s” has the unknown tensor “%s”. Check that it belongs with the "
                              "config.json beside it."),
                            file->path, tensor->name);
    }
  }
  return TRUE;
}

gboolean
graft_weights_digest(const GraftWeights *weights, GraftDigest *digest, GCancellable *cancellable,
                     GError **error)
{
  for (guint f = 0; f < weights->files->len; f++) {
    const GraftSafetensors *file = weights->files->pdata[f];
    const char *bytes = g_mapped_file_get_contents(file->mapping);
    gsize size = g_mapped_file_get_length(file->mapping);

    for (gsize at = 0; at < size; at += 32 * GRAFT_MIB) {
      if (g_cancellable_set_error_if_cancelled(cancellable, error))
        return FALSE;
      *digest = graft_digest_add(*digest, bytes + at, MIN(32 * GRAFT_MIB, size - at));
      graft_safetensors_evict(file);
    }
  }
  return TRUE;
}

GraftDigest
graft_weights_fingerprint(const GraftWeights *weights, GraftDigest before)
{
  for (guint f = 0; f < weights->files->len; f++) {
    const GPtrArray *tensors = ((const GraftSafetensors *) weights->files->pdata[f])->tensors;

    for (guint i = 0; i < tensors->len; i++) {
      const GraftStoredTensor *tensor = tensors->pdata[i];
      before = graft_digest_add(before, tensor->data, MIN(tensor->size, 64));
    }
  }
  graft_weights_evict(weights);
  return before;
}

void
graft_weights_evict(const GraftWeights *weights)
{
  for (guint f = 0; f < weights->files->len; f++)
    graft_safetensors_evict(weights->files->pdata[f]);
}
