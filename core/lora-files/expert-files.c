#include "lora-files/expert-files.h"

#include "base/file.h"

const char *
graft_lora_key_take_expert(const char *key, int *expert)
{
  for (int each = 0; each < GRAFT_MAX_EXPERTS; each++) {
    gsize length = strlen(graft_expert_names[each]);

    if (strncmp(key, graft_expert_names[each], length) == 0 && key[length] == '.') {
      *expert = each;
      return key + length + 1;
    }
  }
  return key;
}

char *
graft_lora_expert_path(const char *path, int expert)
{
  gsize stem =
    strlen(path) - (g_str_has_suffix(path, GRAFT_LORA_SUFFIX) ? strlen(GRAFT_LORA_SUFFIX) : 0);
  return g_strdup_printf("%.*s_%s" GRAFT_LORA_SUFFIX, (int) stem, path, graft_expert_names[expert]);
}

static gboolean
has_expert(const GraftLoraFile *file, int expert)
{
  GRAFT_FOR_EACH (const GraftStoredTensor, tensor, file->tensors) {
    int own = -1;

    if (graft_lora_key_take_expert(tensor->name, &own) != tensor->name && own == expert)
      return TRUE;
  }
  return FALSE;
}

gboolean
graft_lora_file_names_experts(const GraftLoraFile *file)
{
  return has_expert(file, GRAFT_HIGH_NOISE) || has_expert(file, GRAFT_LOW_NOISE);
}

GStrv
graft_lora_list_published(const char *from, const char *to)
{
  g_autoptr(GraftLoraFile) file = graft_lora_file_read(from, NULL);
  GPtrArray *paths = g_ptr_array_new_null_terminated(0, NULL, TRUE);

  for (int expert = 0; file != NULL && expert < GRAFT_MAX_EXPERTS; expert++)
    if (has_expert(file, expert))
      g_ptr_array_add(paths, graft_lora_expert_path(to, expert));
  if (paths->len == 0)
    g_ptr_array_add(paths, g_strdup(to));
  return (GStrv) g_ptr_array_free(paths, FALSE);
}

/* Keys without an expert's name, such as a text encoder's, go into both files. */
static gboolean
write_expert(const GraftLoraFile *whole, int expert, const char *to, GError **error)
{
  g_autoptr(GraftLoraFile) part = graft_lora_file_new();
  g_autofree char *path = graft_lora_expert_path(to, expert);

  json_object_update(part->metadata, whole->metadata);
  part->precision = whole->precision;
  GRAFT_FOR_EACH (const GraftStoredTensor, tensor, whole->tensors) {
    int own = expert;
    const char *key = graft_lora_key_take_expert(tensor->name, &own);

    if (!tensor->usable)
      return graft_refuse_damaged_lora(error, whole, tensor->name);
    if (own == expert)
      graft_type_widen(tensor->type, tensor->data,
                       graft_lora_file_add(part, key, "", tensor->shape),
                       graft_shape_elements(tensor->shape));
  }
  return graft_lora_file_write(part, path, error);
}

gboolean
graft_lora_file_publish(const GraftLoraFile *file, const char *to, GError **error)
{
  if (!graft_lora_file_names_experts(file))
    return graft_lora_file_write(file, to, error);
  for (int expert = 0; expert < GRAFT_MAX_EXPERTS; expert++)
    if (has_expert(file, expert) && !write_expert(file, expert, to, error))
      return FALSE;
  return TRUE;
}

gboolean
graft_lora_publish(const char *from, const char *to, GError **error)
{
  g_autoptr(GraftLoraFile) file = graft_lora_file_read(from, error);

  if (file == NULL)
    return FALSE;
  if (!graft_lora_file_names_experts(file))
    return g_str_equal(from, to) || graft_file_copy(from, to, error);
  file->precision = graft_lora_file_stored_precision(file);
  return graft_lora_file_publish(file, to, error);
}
