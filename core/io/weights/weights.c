#include "io/weights/weights.h"

#include "base/file.h"
#include "io/weights/quantised.h"
#include "io/weights/repack.h"

struct GraftWeights {
  char *path;   /* the one file, or the shards' index */
  char *prefix; /* of the network's names in a single file; NULL in a folder */
  GPtrArray *files;
  GPtrArray *members;  /* the files' tensors that belong to the network */
  GHashTable *by_name; /* the same, without the prefix */
  GHashTable *claimed; /* a set of the same */
  const GraftKeyMap *key_map;
  json_t *config;
  GHashTable *given; /* what claims gave, by their names; each one block with any data of its own */
};

static GraftWeights *
weights_new(void)
{
  GraftWeights *weights = g_new0(GraftWeights, 1);

  weights->files = g_ptr_array_new_with_free_func((GDestroyNotify) graft_safetensors_free);
  weights->members = g_ptr_array_new();
  weights->by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  weights->claimed = g_hash_table_new(NULL, NULL);
  weights->given = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
  return weights;
}

/* Takes the @file, which is NULL after an error. */
static gboolean
add_file(GraftWeights *weights, GraftSafetensors *file, GError **error)
{
  const char *prefix = weights->prefix != NULL ? weights->prefix : "";

  if (file == NULL)
    return FALSE;
  g_ptr_array_add(weights->files, file);

  g_autoptr(json_t) layers = graft_quantised_layers(file, error);
  if (layers == NULL)
    return FALSE;
  for (guint i = 0; i < file->tensors->len; i++) {
    GraftStoredTensor *tensor = file->tensors->pdata[i];

    if (!g_str_has_prefix(tensor->name, prefix))
      continue;
    if (!graft_quantised_interpret(tensor, layers, error))
      return FALSE;
    g_ptr_array_add(weights->members, tensor);
    g_hash_table_insert(weights->by_name, g_strdup(tensor->name + strlen(prefix)), tensor);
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
      return graft_refuse_damaged_tensor(error, weights->path, tensor);
    if ((weights->prefix != NULL && !g_str_has_prefix(tensor, weights->prefix)) ||
        !g_hash_table_add(seen, (gpointer) shard))
      continue;

    g_autofree char *path =
      graft_repository_find(repository, folder, GRAFT_STRINGS(shard), NULL, error);
    if (path == NULL ||
        !add_file(weights, graft_repository_open_tensors(repository, path, error), error))
      return FALSE;
  }
  return TRUE;
}

GraftWeights *
graft_weights_open(GraftRepository *repository, const char *folder, const char *stem,
                   const char *prefix, GError **error)
{
  static const char *const endings[] = {".safetensors", ".safetensors.index.json",
                                        ".fp16.safetensors", ".safetensors.index.fp16.json",
                                        ".safetensors.fp16.index.json"};
  g_auto(GStrv) names = g_new0(char *, G_N_ELEMENTS(endings) + 1);
  g_autoptr(GraftWeights) weights = weights_new();

  weights->prefix = g_strdup(prefix);
  for (gsize i = 0; i < G_N_ELEMENTS(endings); i++)
    names[i] = g_strconcat(stem, endings[i], NULL);
  weights->path =
    graft_repository_find(repository, folder, (const char *const *) names, NULL, error);
  if (weights->path == NULL)
    return NULL;

  gboolean ok =
    g_str_has_suffix(weights->path, ".json")
      ? add_shards(weights, repository, folder, error)
      : add_file(weights, graft_repository_open_tensors(repository, weights->path, error), error);
  return ok ? g_steal_pointer(&weights) : NULL;
}

GraftWeights *
graft_weights_open_within(const char *path, const char *prefix, GError **error)
{
  g_autoptr(GraftWeights) weights = weights_new();

  weights->path = g_strdup(path);
  weights->prefix = g_strdup(prefix);
  return add_file(weights, graft_safetensors_open(path, error), error) ? g_steal_pointer(&weights)
                                                                       : NULL;
}

void
graft_weights_free(GraftWeights *weights)
{
  g_hash_table_unref(weights->given);
  json_decref(weights->config);
  g_free(weights->prefix);
  g_ptr_array_unref(weights->members);
  g_hash_table_unref(weights->claimed);
  g_hash_table_unref(weights->by_name);
  g_ptr_array_unref(weights->files);
  g_free(weights->path);
  g_free(weights);
}

gboolean
graft_weights_have_values(const GraftWeights *weights)
{
  for (guint f = 0; f < weights->files->len; f++)
    if (((const GraftSafetensors *) weights->files->pdata[f])->is_only_header)
      return FALSE;
  return TRUE;
}

const char *
graft_weights_metadata(const GraftWeights *weights, const char *key)
{
  return weights->files->len > 0 ? graft_safetensors_metadata(weights->files->pdata[0], key) : NULL;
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
    GString *renamed = g_string_new(name);

    g_string_replace(renamed, old, replacement, 1);
    g_hash_table_insert(weights->by_name, g_string_free(renamed, FALSE), tensor);
  }
}

void
graft_weights_narrow(GraftWeights *weights, const char *part)
{
  g_autoptr(GPtrArray) before = weights->members;

  weights->members = g_ptr_array_new();
  g_hash_table_remove_all(weights->by_name);
  for (guint i = 0; i < before->len; i++) {
    GraftStoredTensor *tensor = before->pdata[i];
    const char *found = strstr(tensor->name, part);

    if (found != NULL) {
      g_ptr_array_add(weights->members, tensor);
      g_hash_table_insert(weights->by_name, g_strdup(found + strlen(part)), tensor);
    }
  }
}

void
graft_weights_map_keys(GraftWeights *weights, const GraftKeyMap *key_map, json_t *config)
{
  weights->key_map = key_map;
  weights->config = json_incref(config);
}

void
graft_weights_skip(GraftWeights *weights, const char *pattern)
{
  g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
  GHashTableIter iter;
  gpointer name, tensor;

  g_hash_table_iter_init(&iter, weights->by_name);
  while (g_hash_table_iter_next(&iter, &name, &tensor))
    if (g_regex_match(regex, name, 0, NULL))
      g_hash_table_add(weights->claimed, tensor);
}

gboolean
graft_weights_has(const GraftWeights *weights, const char *start)
{
  g_auto(GraftNativeName) native = graft_key_map_apply(weights->key_map, weights->config, start);
  GHashTableIter iter;
  gpointer name;

  g_hash_table_iter_init(&iter, weights->by_name);
  while (g_hash_table_iter_next(&iter, &name, NULL))
    if (g_str_has_prefix(name, native.name) || g_str_has_prefix(name, start))
      return TRUE;
  return FALSE;
}

static const char *
advice(const GraftWeights *weights)
{
  return weights->prefix != NULL
           ? _("It is damaged, or a variant of the model that Graft does not know.")
           : _("Check that it belongs with the config.json beside it.");
}

/* Fills @native with how the tensor that it returns holds @name. */
static const GraftStoredTensor *
find(const GraftWeights *weights, const char *name, GraftNativeName *native, GError **error)
{
  *native = graft_key_map_apply(weights->key_map, weights->config, name);

  const GraftStoredTensor *tensor = g_hash_table_lookup(weights->by_name, native->name);
  /* Merges and conversions leave some tensors as diffusers has them. */
  if (tensor == NULL && (tensor = g_hash_table_lookup(weights->by_name, name)) != NULL)
    *native = (GraftNativeName){native->name, .shares = 1, .span = 1};
  if (tensor == NULL)
    return graft_refuse_null(error, _("“%s” lacks the tensor “%s%s”. %s"), weights->path,
                             weights->prefix != NULL ? weights->prefix : "", native->name,
                             advice(weights));
  if (!tensor->usable)
    return graft_refuse_null(error,
                             _("“%s” stores “%s” as %s. Use a version in fp8, fp16, bf16 or fp32."),
                             tensor->file->path, tensor->name, tensor->dtype);
  return tensor;
}

static GraftShape
transpose_shape(GraftShape shape)
{
  return shape.rank == 2 ? GRAFT_SHAPE(shape.dims[1], shape.dims[0]) : shape;
}

GraftShape
graft_weights_shape(const GraftWeights *weights, const char *name, GError **error)
{
  g_auto(GraftNativeName) native = {0};
  const GraftStoredTensor *tensor = find(weights, name, &native, error);

  if (tensor == NULL)
    return (GraftShape){0};

  GraftShape shape = native.transposed ? transpose_shape(tensor->shape) : tensor->shape;
  shape.dims[0] = shape.dims[0] / native.shares * native.span;
  return shape;
}

static GraftShape
without_unit_sides(GraftShape shape)
{
  while (shape.rank > 1 && shape.dims[shape.rank - 1] == 1)
    shape.rank--;
  while (shape.rank > 1 && shape.dims[0] == 1)
    memmove(shape.dims, shape.dims + 1, --shape.rank * sizeof *shape.dims);
  return shape;
}

/* How many frames @tensor has, if it is [out, in, frames, rows, columns] for a 2D convolution. */
static gint64
count_frames(const GraftStoredTensor *tensor, GraftShape wanted)
{
  return tensor->shape.rank == 5 && wanted.rank == 4 ? MAX(tensor->shape.dims[2], 1) : 1;
}

static gboolean
check_shape(const GraftWeights *weights, const GraftStoredTensor *tensor,
            const GraftNativeName *native, GraftShape shape, gint64 lag, GError **error)
{
  gint64 frames = MAX(count_frames(tensor, shape), lag + 1);

  shape.dims[0] = shape.dims[0] / native->span * native->shares;
  if (native->flattened)
    shape = GRAFT_SHAPE(graft_shape_elements(shape));
  if (native->transposed)
    shape = transpose_shape(shape);
  if (frames > 1)
    shape = GRAFT_SHAPE(shape.dims[0], shape.dims[1], frames, shape.dims[2], shape.dims[3]);
  if (graft_shape_equal(without_unit_sides(tensor->shape), without_unit_sides(shape)) &&
      lag < count_frames(tensor, GRAFT_SHAPE(1, 1, 1, 1)))
    return TRUE;

  g_autofree char *found = graft_shape_describe(tensor->shape),
                  *wanted = graft_shape_describe(shape);
  /* A header does not always tell bytes that hold one value from those that hold two. */
  gboolean may_be_packed = tensor->file->is_only_header && graft_needs_repacking(tensor);
  return graft_refuse(error, _("In “%s”, the tensor “%s” is %s instead of %s. %s"),
                      tensor->file->path, tensor->name, found, wanted,
                      may_be_packed ? _("It is damaged, or quantised in a format that Graft cannot "
                                        "read. Use another version of the model.")
                                    : advice(weights));
}

/* The part of @whole that has @shape. It stays in the file unless its order has to change. */
static GraftStoredTensor *
extract(const GraftStoredTensor *whole, const GraftNativeName *native, GraftShape shape, gsize lag,
        gboolean copied)
{
  gsize frames = count_frames(whole, shape), element = graft_type_size(whole->type);
  gsize size = graft_type_bytes(whole->type, graft_shape_elements(shape));

  copied |= frames > 1 || native->swapped || native->transposed || whole->paired_heads > 0;

  GraftStoredTensor *part = g_malloc(sizeof *part + (copied ? size : 0));
  const char *from = (const char *) whole->data + native->share * (size / native->span);
  char *to = (char *) (part + 1);

  *part = *whole;
  part->shape = shape;
  part->size = size;
  part->data = copied ? to : from;
  if (frames > 1) {
    gsize window = shape.dims[2] * shape.dims[3] * element;

    for (gsize i = 0; i * window < size; i++)
      memcpy(to + i * window, from + ((i + 1) * frames - 1 - lag) * window, window);
  } else if (native->swapped) {
    memcpy(to, from + size / 2, size / 2);
    memcpy(to + size / 2, from, size / 2);
  } else if (native->transposed) {
    for (gint64 row = 0; row < shape.dims[0]; row++)
      for (gint64 column = 0; column < shape.dims[1]; column++, to += element)
        memcpy(to, from + (column * shape.dims[0] + row) * element, element);
  } else if (whole->paired_heads > 0) {
    gsize rows = shape.dims[0], row_size = size / rows, head = rows / whole->paired_heads;

    for (gsize row = 0; row < rows; row++)
      memcpy(to + (row - row % head + row % 2 * head / 2 + row % head / 2) * row_size,
             from + row * row_size, row_size);
  } else if (copied) {
    memcpy(to, from, size);
  }
  return part;
}

/* Rows of a matrix that is yet to be repacked. */
static GraftStoredTensor *
extract_rows(const GraftStoredTensor *whole, const GraftNativeName *native, GraftShape shape)
{
  GraftStoredTensor *part = g_memdup2(whole, sizeof *whole);

  part->shape = shape;
  part->size = whole->size / native->shares * native->span;
  part->data = (const char *) whole->data + native->share * (whole->size / native->shares);
  part->separate.first_row = native->share * shape.dims[0] / native->span;
  return part;
}

/* The same in fp32, with its data in @values. */
static GraftStoredTensor
widened(const GraftStoredTensor *tensor, float *values)
{
  gint64 count = graft_shape_elements(tensor->shape);
  GraftStoredTensor wide = *tensor;

  graft_stored_expand(tensor, 0, count, values);
  wide.type = GRAFT_F32;
  wide.scale = 1;
  wide.data = values;
  wide.size = count * sizeof(float);
  wide.separate = (GraftSeparateScales){0};
  return wide;
}

/* What cannot be cut or reordered in whole blocks is widened first, as is what has to be restored,
 * and fp64 is narrowed. */
static GraftStoredTensor *
extract_from_blocks(const GraftStoredTensor *whole, const GraftNativeName *native, GraftShape shape,
                    gsize lag)
{
  gint64 together = graft_shape_elements(shape), count = graft_shape_elements(whole->shape);

  if (native->transposed || count_frames(whole, shape) > 1)
    together = 1;
  else if (native->swapped)
    together /= 2;
  else if (whole->paired_heads > 0)
    together /= shape.dims[0];

  if (graft_needs_repacking(whole)) {
    if (together == graft_shape_elements(shape) && graft_can_repack(whole->type, shape))
      return extract_rows(whole, native, shape);
  } else if (whole->type != GRAFT_F64 && whole->restore == NULL &&
             together % graft_type_block(whole->type) == 0) {
    return extract(whole, native, shape, lag, FALSE);
  }

  g_autofree float *values = g_new(float, count);
  GraftStoredTensor wide = widened(whole, values);

  for (gint64 i = 0; whole->restore != NULL && i < count; i++)
    values[i] = whole->restore(values[i]);
  return extract(&wide, native, shape, lag, TRUE);
}

const GraftStoredTensor *
graft_weights_claim(GraftWeights *weights, const char *name, GraftShape shape, GError **error)
{
  g_auto(GraftNativeName) native = {0};
  g_autofree char *stem = g_strndup(name, strcspn(name, "@"));
  const char *suffix = name + strlen(stem);
  gint64 lag = *suffix != '\0' ? g_ascii_strtoll(suffix + 1, NULL, 10) : 0;
  const GraftStoredTensor *whole = find(weights, stem, &native, error);
  GraftStoredTensor *part = g_hash_table_lookup(weights->given, name);

  if (whole == NULL || !check_shape(weights, whole, &native, shape, lag, error))
    return NULL;
  if (part != NULL)
    return part;
  part = extract_from_blocks(whole, &native, shape, lag);
  g_hash_table_insert(weights->given, g_strdup(name), part);
  g_hash_table_add(weights->claimed, (gpointer) whole);
  return part;
}

const GraftStoredTensor *
graft_weights_claim_plus_one(GraftWeights *weights, const char *name, GraftShape shape,
                             GError **error)
{
  const GraftStoredTensor *stored = graft_weights_claim(weights, name, shape, error);
  g_autofree char *key = g_strconcat(name, "+1", NULL);

  if (stored == NULL)
    return NULL;
  if (g_hash_table_contains(weights->given, key))
    return g_hash_table_lookup(weights->given, key);

  gint64 count = graft_shape_elements(shape);
  GraftStoredTensor *sum = g_malloc(sizeof *sum + count * sizeof(float));
  float *values = (float *) (sum + 1);

  *sum = widened(stored, values);
  for (gint64 i = 0; i < count; i++)
    values[i] += 1;
  g_hash_table_insert(weights->given, g_steal_pointer(&key), sum);
  return sum;
}

gboolean
graft_weights_read(GraftWeights *weights, const char *name, float *values, gint64 count,
                   GError **error)
{
  const GraftStoredTensor *tensor = graft_weights_claim(weights, name, GRAFT_SHAPE(count), error);

  if (tensor == NULL)
    return FALSE;
  graft_stored_expand(tensor, 0, count, values);
  return TRUE;
}

gboolean
graft_is_leftover(const char *name)
{
  return g_regex_match_simple(
    "^(model_ema|control_model|embedding_manager)\\.|^(lora_(unet|te\\d?|transformer)|lycoris)_|"
    "\\.(lora[_.](A|B|up|down)\\.|lokr_|hada_)|\\.(alpha|dora_scale)$",
    name, G_REGEX_RAW, 0);
}

/* What a single file may have beside a denoiser whose names have no prefix: the other networks,
 * leftovers, and marks and tables for the noise schedule. */
static gboolean
is_known_extra(const GraftStoredTensor *tensor)
{
  return graft_quantised_is_note(tensor) || graft_is_leftover(tensor->name) ||
         g_regex_match_simple(
           "^(model_sampling|vae|text_encoders|first_stage_model|cond_stage_model|"
           "conditioner)\\.|^(v_pred|ztsnr|betas|logvar|denoiser\\.sigmas|posterior_\\w+|"
           "\\w*alphas_cumprod\\w*)$",
           tensor->name, G_REGEX_RAW, 0);
}

gboolean
graft_weights_check_all_claimed(const GraftWeights *weights, GError **error)
{
  for (guint i = 0; i < weights->members->len; i++) {
    const GraftStoredTensor *tensor = weights->members->pdata[i];

    if (!g_hash_table_contains(weights->claimed, tensor) && !is_known_extra(tensor))
      return graft_refuse(error, _("“%s” has the unknown tensor “%s”. %s"), tensor->file->path,
                          tensor->name, advice(weights));
  }
  return TRUE;
}

gboolean
graft_weights_digest(const GraftWeights *weights, GraftDigest *digest, GCancellable *cancellable,
                     GError **error)
{
  const gsize most = 32 * GRAFT_MIB; /* to have in memory at a time */
  gsize resident = 0;

  for (guint i = 0; i < weights->members->len; i++) {
    const GraftStoredTensor *tensor = weights->members->pdata[i];

    *digest = graft_digest_add_text(graft_digest_add_text(*digest, tensor->name), tensor->dtype);
    for (gsize at = 0; at < tensor->size; at += most) {
      gsize size = MIN(most, tensor->size - at);

      if (g_cancellable_set_error_if_cancelled(cancellable, error))
        return FALSE;
      *digest = graft_digest_add(*digest, (const char *) tensor->data + at, size);
      resident += size;
      if (resident >= most) {
        graft_weights_evict(weights);
        resident = 0;
      }
    }
  }
  graft_weights_evict(weights);
  return TRUE;
}

GraftDigest
graft_weights_fingerprint(const GraftWeights *weights, GraftDigest before)
{
  for (guint i = 0; i < weights->members->len; i++) {
    const GraftStoredTensor *tensor = weights->members->pdata[i];
    before = graft_digest_add(before, tensor->data, MIN(tensor->size, 64));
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

void
graft_weights_guard(const GraftWeights *weights, GraftMappingGuard *guard)
{
  for (guint f = 0; f < weights->files->len; f++) {
    const GraftSafetensors *file = weights->files->pdata[f];
    graft_mapping_guard_add(guard, file->path, file->mapping);
  }
}
