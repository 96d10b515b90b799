#include "lora-files/locate.h"

#include "base/file.h"
#include "io/hub/hub.h"
#include "io/hub/repository.h"
#include "lora-files/lora-file.h"
#include "models/experts.h"

/* Of the files in a folder, the one that diffusers or peft would save, or else the only one. */
static const char *
choose(const GPtrArray *present)
{
  const char *last = NULL;
  int count = 0;

  for (guint i = 0; present != NULL && i < present->len; i++) {
    const char *name = present->pdata[i];

    if (g_strv_contains(GRAFT_STRINGS("pytorch_lora_weights.safetensors", GRAFT_PEFT_WEIGHTS),
                        name))
      return name;
    if (g_str_has_suffix(name, ".safetensors")) {
      last = name;
      count++;
    }
  }
  return count == 1 ? last : NULL;
}

static char *
refuse_choice(const char *source, const GPtrArray *present, GError **error)
{
  for (guint i = 0; i < present->len; i++)
    if (g_str_has_suffix(present->pdata[i], ".safetensors"))
      return graft_refuse_null(error, _("“%s” holds several LoRAs. Name one, as in “%s/%s”."),
                               source, source, (const char *) present->pdata[i]);
  return graft_refuse_null(error, _("“%s” holds no .safetensors file. Choose a LoRA."), source);
}

static char *
find_in_folder(const char *folder, GError **error)
{
  g_autoptr(GPtrArray) present = graft_folder_list(folder, error);

  if (present == NULL)
    return NULL;
  return choose(present) != NULL ? g_build_filename(folder, choose(present), NULL)
                                 : refuse_choice(folder, present, error);
}

static char *
fetch(GraftRepository *repository, const char *folder, const char *name, GError **error)
{
  return graft_repository_find(repository, folder, GRAFT_STRINGS(name),
                               GRAFT_STRINGS(GRAFT_PEFT_CONFIG), error);
}

/* The name of the other expert's file, if @model has one and @path is named for an expert. */
static char *
name_partner(const GraftModel *model, const char *path)
{
  g_autofree char *partner = model != NULL && graft_model_count_experts(model) > 1
                               ? graft_expert_partner_path(path, &(int){0})
                               : NULL;
  return partner != NULL ? g_path_get_basename(partner) : NULL;
}

static char *
download(const char *id, const char *file, const GraftModel *model, const GraftProgress *progress,
         GError **error)
{
  g_autoptr(GraftRepository) repository = graft_repository_open(id, progress, error);
  const char *slash = strrchr(file, '/'), *name = slash != NULL ? slash + 1 : file;
  g_autofree char *folder = g_strndup(file, slash != NULL ? slash - file : 0);
  g_autofree char *path = repository != NULL ? fetch(repository, folder, name, error) : NULL;
  g_autofree char *partner = path != NULL ? name_partner(model, path) : NULL;

  if (partner == NULL || !graft_repository_has(repository, folder, partner))
    return g_steal_pointer(&path);

  /* That may bring a newer commit, in whose snapshot both must be. */
  g_autofree char *beside = fetch(repository, folder, partner, error);
  return beside != NULL ? fetch(repository, folder, name, error) : NULL;
}

/* The hub is asked only if its cache does not settle the matter. */
static char *
find_on_hub(const char *id, const GraftProgress *progress, GError **error)
{
  GraftHub *hub = graft_hub_new(id, progress);
  g_autofree char *snapshot = graft_hub_cached_snapshot(hub);
  g_autoptr(GPtrArray) cached = snapshot != NULL ? graft_folder_list(snapshot, NULL) : NULL;
  g_autoptr(GPtrArray) present =
    choose(cached) != NULL ? g_steal_pointer(&cached) : graft_hub_list(hub, "", error);

  graft_hub_free(hub);
  if (present == NULL)
    return NULL;
  return choose(present) != NULL ? download(id, choose(present), NULL, progress, error)
                                 : refuse_choice(id, present, error);
}

char *
graft_lora_locate(const char *source, const GraftModel *model, const GraftProgress *progress,
                  GError **error)
{
  g_auto(GStrv) words = g_strsplit(source, "/", 3);

  if (g_file_test(source, G_FILE_TEST_IS_DIR))
    return find_in_folder(source, error);
  if (graft_is_hub_id(source) &&
      !g_regex_match_simple("\\.(safetensors|ckpt|bin|pt)$", source, 0, 0))
    return find_on_hub(source, progress, error);
  if (graft_is_hub_file(source) && !g_file_test(source, G_FILE_TEST_EXISTS)) {
    g_autofree char *id = g_strconcat(words[0], "/", words[1], NULL);
    return download(id, words[2], model, progress, error);
  }

  g_autoptr(GraftSafetensors) file = graft_safetensors_open(source, error);
  return file != NULL ? g_strdup(source) : NULL;
}
