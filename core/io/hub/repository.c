#include "io/hub/repository.h"

#include "base/file.h"
#include "io/hub/hub.h"

typedef struct {
  GBytes *bytes;
  gint64 file_size;
} Header;

struct GraftRepository {
  char *source;
  char *root;    /* the folder, or the hub's cached snapshot; NULL before the first download */
  GraftHub *hub; /* NULL for a folder */
  const char *root_folder;
  gboolean changed;
  GHashTable *headers; /* name → Header; NULL if weights are downloaded */
};

static void
header_free(Header *header)
{
  g_clear_pointer(&header->bytes, g_bytes_unref);
  g_free(header);
}

gboolean
graft_is_hub_id(const char *text)
{
  return g_regex_match_simple("\\A[A-Za-z0-9][-\\w.]{0,95}/[A-Za-z0-9_][-\\w.]{0,95}\\z", text,
                              G_REGEX_RAW, 0) &&
         strstr(text, "--") == NULL && strstr(text, "..") == NULL;
}

gboolean
graft_is_hub_file(const char *text)
{
  g_auto(GStrv) words = g_strsplit(text, "/", 3);
  g_autofree char *id =
    g_strv_length(words) == 3 ? g_strconcat(words[0], "/", words[1], NULL) : NULL;

  return id != NULL && graft_is_hub_id(id) && g_str_has_suffix(text, ".safetensors") &&
         strstr(text, "..") == NULL;
}

/* "models/missing.ckpt" has the form of a hub id too. */
static gboolean
means_the_hub(const char *source)
{
  return graft_is_hub_id(source) &&
         !g_regex_match_simple("\\.(safetensors|sft|ckpt|bin|pt)$", source, G_REGEX_CASELESS, 0);
}

GraftRepository *
graft_repository_open(const char *source, const GraftProgress *progress, GError **error)
{
  g_autoptr(GraftRepository) repository = g_new0(GraftRepository, 1);

  repository->source = g_strdup(source);
  if (g_file_test(source, G_FILE_TEST_IS_DIR)) {
    repository->root = g_strdup(source);
  } else if (means_the_hub(source)) {
    repository->hub = graft_hub_new(source, progress);
    repository->root = graft_hub_cached_snapshot(repository->hub);
  } else if (g_str_has_suffix(source, ".safetensors")) {
    return graft_refuse_null(error, _("There is no file “%s”. Check its name and folder."), source);
  } else {
    return graft_refuse_null(error,
                             _("There is no model folder “%s”. Give a diffusers folder, or a "
                               "Hugging Face id such as OWNER/NAME."),
                             source);
  }
  return g_steal_pointer(&repository);
}

void
graft_repository_free(GraftRepository *repository)
{
  g_clear_pointer(&repository->hub, graft_hub_free);
  g_clear_pointer(&repository->headers, g_hash_table_unref);
  g_free(repository->source);
  g_free(repository->root);
  g_free(repository);
}

gboolean
graft_repository_changed(const GraftRepository *repository)
{
  return repository->changed;
}

void
graft_repository_map_to_root(GraftRepository *repository, const char *folder)
{
  repository->root_folder = folder;
}

void
graft_repository_stay_offline(GraftRepository *repository)
{
  g_clear_pointer(&repository->hub, graft_hub_free);
}

void
graft_repository_fetch_only_headers(GraftRepository *repository)
{
  repository->headers =
    g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify) header_free);
}

GraftSafetensors *
graft_repository_open_tensors(const GraftRepository *repository, const char *path, GError **error)
{
  const Header *header =
    repository->headers != NULL ? g_hash_table_lookup(repository->headers, path) : NULL;

  return header != NULL
           ? graft_safetensors_open_header(path, header->bytes, header->file_size, error)
           : graft_safetensors_open(path, error);
}

/* The hub has a good copy, so the user need not be sent to look for one. */
static gboolean
is_damaged_download(const GraftRepository *repository, const char *path)
{
  gboolean can_refetch = repository->hub != NULL && g_str_has_suffix(path, ".safetensors");
  g_autoptr(GraftSafetensors) file = can_refetch ? graft_safetensors_open(path, NULL) : NULL;

  return can_refetch && file == NULL;
}

static char *
find_on_disk(const GraftRepository *repository, const char *folder, const char *const *names)
{
  for (; repository->root != NULL && *names != NULL; names++) {
    g_autofree char *path = g_build_filename(repository->root, folder, *names, NULL);

    if (g_file_test(path, G_FILE_TEST_EXISTS) && !is_damaged_download(repository, path))
      return g_steal_pointer(&path);
  }
  return NULL;
}

static gboolean
refuse_missing(const GraftRepository *repository, const char *folder, const char *name,
               GPtrArray *present, GError **error)
{
  g_autofree char *wanted = g_build_filename(folder, name, NULL);

  for (guint i = 0; present != NULL && g_str_has_suffix(name, ".safetensors") && i < present->len;
       i++) {
    if (g_regex_match_simple("\\.(bin|ckpt|pt|pth)$", present->pdata[i], G_REGEX_RAW, 0)) {
      g_autofree char *path = g_build_filename(repository->source, folder, present->pdata[i], NULL);
      return graft_refuse(error,
                          _("“%s” is a pickle checkpoint, which can run code, so Graft never opens "
                            "one. Use the model’s .safetensors files."),
                          path);
    }
  }
  return graft_refuse(error,
                      _("“%s” has no file “%s”. Give a complete model in the diffusers layout."),
                      repository->source, wanted);
}

static gboolean
is_listed(GPtrArray *present, const char *name)
{
  return g_ptr_array_find_with_equal_func(present, name, g_str_equal, NULL);
}

/* Keeps it under the name @key. The first request is for its length. */
static gboolean
fetch_header(GraftRepository *repository, const char *folder, const char *name, const char *key,
             GError **error)
{
  if (g_hash_table_contains(repository->headers, key))
    return TRUE;

  Header header = {0};
  g_autoptr(GBytes) start =
    graft_hub_fetch_start(repository->hub, folder, name, sizeof(guint64), &header.file_size, error);

  if (start != NULL)
    header.bytes =
      graft_hub_fetch_start(repository->hub, folder, name, graft_safetensors_header_size(start),
                            &header.file_size, error);
  if (header.bytes != NULL)
    g_hash_table_insert(repository->headers, g_strdup(key), g_memdup2(&header, sizeof header));
  return header.bytes != NULL;
}

static char *
download(GraftRepository *repository, const char *folder, const char *const *names,
         const char *const *extras, GError **error)
{
  g_autoptr(GPtrArray) present = graft_hub_list(repository->hub, folder, error);
  const char *const *name = names;

  if (present == NULL)
    return NULL;
  while (*name != NULL && !is_listed(present, *name))
    name++;
  if (*name == NULL) {
    refuse_missing(repository, folder, names[0], present, error);
    return NULL;
  }

  for (; extras != NULL && *extras != NULL; extras++)
    if (is_listed(present, *extras) && !graft_hub_fetch(repository->hub, folder, *extras, error))
      return NULL;

  g_autofree char *key = g_build_path("/", repository->source, folder, *name, NULL);
  gboolean is_header = repository->headers != NULL && g_str_has_suffix(*name, ".safetensors");

  if (is_header ? !fetch_header(repository, folder, *name, key, error)
                : !graft_hub_fetch(repository->hub, folder, *name, error))
    return NULL;

  g_autofree char *before = repository->root;
  repository->root = graft_hub_cached_snapshot(repository->hub);
  repository->changed |= before != NULL && g_strcmp0(before, repository->root) != 0;
  return is_header ? g_steal_pointer(&key)
                   : g_build_filename(repository->root, folder, *name, NULL);
}

char *
graft_repository_find(GraftRepository *repository, const char *folder, const char *const *names,
                      const char *const *extras, GError **error)
{
  if (g_strcmp0(folder, repository->root_folder) == 0)
    folder = "";

  char *path = find_on_disk(repository, folder, names);

  if (path != NULL)
    return path;
  if (repository->hub != NULL)
    return download(repository, folder, names, extras, error);

  g_autofree char *local = g_build_filename(repository->source, folder, NULL);
  g_autoptr(GPtrArray) present = graft_folder_list(local, NULL);
  refuse_missing(repository, folder, names[0], present, error);
  return NULL;
}

gboolean
graft_repository_has(GraftRepository *repository, const char *folder, const char *name)
{
  g_autofree char *path = find_on_disk(repository, folder, GRAFT_STRINGS(name));
  g_autoptr(GPtrArray) present =
    path == NULL && repository->hub != NULL ? graft_hub_list(repository->hub, folder, NULL) : NULL;

  return path != NULL || (present != NULL && is_listed(present, name));
}

GraftConfig *
graft_repository_config(GraftRepository *repository, const char *folder, const char *name,
                        GError **error)
{
  g_autofree char *path =
    graft_repository_find(repository, folder, GRAFT_STRINGS(name), NULL, error);
  return path != NULL ? graft_config_read(path, error) : NULL;
}
