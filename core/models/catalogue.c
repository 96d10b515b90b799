#include "models/catalogue.h"

#include "io/hub/hub.h"
#include "models/experts.h"

#define MAX_FOLDER_DEPTH 4 /* below one of ComfyUI's; it also ends a loop of links */

static const GraftCatalogueEntry practice = {
  GRAFT_PRACTICE_MODEL,
  N_("Practice model"),
  N_("Tiny, and knows only simple shapes. For learning Graft."),
  "MIT",
  .ram_gib = 0.2,
  .vram_gib = 0.2,
  .least_vram_gib = 0.2};
static const char *const comfyui_folders[] = {"ComfyUI", "comfy/ComfyUI", "Documents/ComfyUI"};
static const char *const webui_folders[] = {"stable-diffusion-webui",
                                            "stable-diffusion-webui-forge"};

static void
choice_free(gpointer data)
{
  GraftModelChoice *choice = data;

  g_free(choice->source);
  g_free(choice->title);
  g_free(choice);
}

static void
add(GPtrArray *list, const char *source, const char *title, GraftModelChoice choice)
{
  if (choice.entry == NULL && !choice.on_disk)
    return;
  for (guint i = 0; i < list->len; i++)
    if (g_str_equal(((const GraftModelChoice *) list->pdata[i])->source, source))
      return;
  choice.source = g_strdup(source);
  choice.title = g_utf8_make_valid(title, -1);
  g_ptr_array_add(list, g_memdup2(&choice, sizeof choice));
}

/* Nothing is on disk unless all of the model in @folder is. */
static GraftModelChoice
inspect(const char *folder)
{
  g_autoptr(GraftModel) model =
    folder != NULL
      ? graft_model_open((GraftModelSource){.model = folder}, GRAFT_LOAD_SHAPES, NULL, NULL)
      : NULL;

  return (GraftModelChoice){.on_disk = model != NULL && graft_model_has_weights(model),
                            .may_edit =
                              model != NULL && graft_model_takes(model, GRAFT_SOURCE_REFERENCES)};
}

static GraftModelChoice
inspect_cached(const char *id)
{
  GraftHub *hub = graft_hub_new(id, NULL);
  g_autofree char *snapshot = graft_hub_cached_snapshot(hub);

  graft_hub_free(hub);
  return inspect(snapshot);
}

static void
search_hub_cache(GPtrArray *list)
{
  g_autofree char *cache = graft_hub_cache_folder();
  g_autoptr(GPtrArray) names = graft_folder_list(cache, NULL);

  for (guint i = 0; names != NULL && i < names->len; i++) {
    g_auto(GStrv) parts = g_strsplit(names->pdata[i], "--", -1);
    g_autofree char *id =
      g_str_has_prefix(names->pdata[i], "models--") ? g_strjoinv("/", parts + 1) : NULL;

    if (id != NULL && graft_is_hub_id(id))
      add(list, id, id, inspect_cached(id));
  }
}

gboolean
graft_catalogue_is_weights_file(const char *path)
{
  const char *dot = strrchr(path, '.');

  return dot != NULL &&
         (g_ascii_strcasecmp(dot, ".safetensors") == 0 || g_ascii_strcasecmp(dot, ".sft") == 0 ||
          g_ascii_strcasecmp(dot, ".gguf") == 0);
}

/* Adds the files of weights and the diffusers folders that are in @folder and its subfolders. */
static void
find_models(const char *folder, int depth, GPtrArray *paths)
{
  g_autoptr(GPtrArray) names = graft_folder_list(folder, NULL);

  for (guint i = 0; names != NULL && i < names->len; i++) {
    g_autofree char *path = g_build_filename(folder, names->pdata[i], NULL);
    gboolean is_pipeline = graft_is_model_folder(path);

    if (g_regex_match_simple("^\\.|-\\d{5}-of-\\d{5}\\.", names->pdata[i], G_REGEX_RAW, 0))
      continue; /* hidden, or a shard */
    if (is_pipeline || graft_catalogue_is_weights_file(path) ||
        graft_path_exists(path, "config.json"))
      g_ptr_array_add(paths, g_strdup(path));
    if (!is_pipeline && depth < MAX_FOLDER_DEPTH)
      find_models(path, depth + 1, paths);
  }
}

static void
search_installation(GPtrArray *list, const char *parent, const char *name)
{
  /* The models that edit are too large to come in one file with their encoders. */
  static const struct {
    const char *folder;
    gboolean may_edit;
  } subfolders[] = {{"models/diffusion_models", TRUE},
                    {"models/unet", TRUE},
                    {"models/diffusers", FALSE},
                    {"models/checkpoints", FALSE},
                    {"models/Stable-diffusion", FALSE}};

  for (gsize s = 0; s < G_N_ELEMENTS(subfolders); s++) {
    g_autofree char *folder = g_build_filename(parent, name, subfolders[s].folder, NULL);
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);

    find_models(folder, 0, paths);
    for (guint i = 0; i < paths->len; i++) {
      const char *path = paths->pdata[i], *title = path + strlen(folder) + 1;

      if (graft_catalogue_is_weights_file(path))
        add(list, path, title,
            (GraftModelChoice){.on_disk = TRUE, .may_edit = subfolders[s].may_edit});
      else
        add(list, path, title, inspect(path));
    }
  }
}

GPtrArray *
graft_catalogue_list(const char *const *folders)
{
  GPtrArray *list = g_ptr_array_new_with_free_func(choice_free);

  for (const GraftFamily *const *family = graft_families; *family != NULL; family++)
    for (const GraftCatalogueEntry *entry = (*family)->catalogue; entry->id != NULL; entry++)
      add(list, entry->id, entry->title,
          (GraftModelChoice){.entry = entry,
                             .family = *family,
                             .on_disk = inspect_cached(entry->id).on_disk,
                             .may_edit = (entry->flags & GRAFT_MODEL_EDITS) != 0});
  add(list, practice.id, _(practice.title),
      (GraftModelChoice){.entry = &practice, .on_disk = TRUE});

  search_hub_cache(list);
  for (; *folders != NULL; folders++)
    search_installation(list, *folders, "");
  for (gsize i = 0; i < G_N_ELEMENTS(comfyui_folders); i++)
    search_installation(list, g_get_home_dir(), comfyui_folders[i]);
  for (gsize i = 0; i < G_N_ELEMENTS(webui_folders); i++)
    search_installation(list, g_get_home_dir(), webui_folders[i]);
  return list;
}

GStrv
graft_catalogue_list_networks(const char *model, GraftNetworkRole role)
{
  const char *const *subfolders = role == GRAFT_NETWORK_VAE
                                    ? GRAFT_STRINGS("vae", "VAE")
                                    : GRAFT_STRINGS("text_encoders", "clip", "text_encoder");
  const char *models = model != NULL ? g_strrstr(model, "/models/") : NULL;
  GPtrArray *paths = g_ptr_array_new();

  for (; models != NULL && *subfolders != NULL; subfolders++) {
    g_autofree char *folder =
      g_strdup_printf("%.*s/models/%s", (int) (models - model), model, *subfolders);

    find_models(folder, 0, paths);
  }
  g_ptr_array_add(paths, NULL);
  return (GStrv) g_ptr_array_free(paths, FALSE);
}

const GraftFamily *
graft_catalogue_family_of(const char *id)
{
  for (const GraftFamily *const *family = graft_families; *family != NULL; family++)
    for (const GraftCatalogueEntry *entry = (*family)->catalogue; entry->id != NULL; entry++)
      if (g_strcmp0(id, entry->id) == 0)
        return *family;
  return NULL;
}

const GraftCatalogueEntry *
graft_catalogue_find(const char *id)
{
  const GraftFamily *family = graft_catalogue_family_of(id);
  const GraftCatalogueEntry *entry = family != NULL ? family->catalogue : NULL;

  while (entry != NULL && !g_str_equal(entry->id, id))
    entry++;
  return entry;
}

/* One of the two titles may go on with "base" or "distilled". */
const GraftCatalogueEntry *
graft_catalogue_entry_of(const GraftModel *model)
{
  for (const GraftCatalogueEntry *entry = model->family->catalogue; entry->id != NULL; entry++)
    if (((entry->flags & GRAFT_MODEL_DISTILLED) != 0) == (model->distilled != NULL) &&
        (g_str_has_prefix(entry->title, model->title) ||
         g_str_has_prefix(model->title, entry->title)))
      return entry;
  return NULL;
}

const GraftCatalogueExtras *
graft_catalogue_extras(const GraftCatalogueEntry *entry)
{
  static const GraftCatalogueExtras none;
  const GraftFamily *family = entry != NULL ? graft_catalogue_family_of(entry->id) : NULL;

  for (const GraftCatalogueExtras *extras = family != NULL ? family->extras : NULL;
       extras != NULL && extras->id != NULL; extras++)
    if (g_str_equal(extras->id, entry->id))
      return extras;
  return &none;
}

/* Any repository may have a file with diffusers' name for it. */
static gboolean
names_file(const char *source, const char *file)
{
  const char *name = source != NULL ? strrchr(source, '/') : NULL;

  return name != NULL && file != NULL &&
         g_str_has_suffix(file, g_str_has_prefix(name, "/diffusion_pytorch_model") ? source : name);
}

const GraftFewStepLora *
graft_catalogue_find_few_step(const GraftFamily *family, const char *source)
{
  g_autofree char *partner = source != NULL ? graft_expert_partner_path(source, &(int){0}) : NULL;

  for (const GraftCatalogueExtras *extras = family->extras; extras != NULL && extras->id != NULL;
       extras++)
    if (names_file(source, extras->preview_lora.file) ||
        names_file(partner, extras->preview_lora.file))
      return &extras->preview_lora;
  return NULL;
}

/* The length of the whole words that start both @title and the first @length bytes of @other. */
static gsize
count_shared_start(const char *title, const char *other, gsize length)
{
  while (length > 0 && (strncmp(title, other, length) != 0 || strchr(" -", title[length]) == NULL ||
                        strchr(" -", other[length]) == NULL))
    length--;
  return length;
}

char *
graft_catalogue_family_title(const GraftFamily *family)
{
  const char *first = family->catalogue->title;
  gsize length = strlen(first);

  for (const GraftFamily *const *other = graft_families; *other != NULL; other++)
    for (const GraftCatalogueEntry *entry = (*other)->catalogue;
         g_str_equal((*other)->name, family->name) && entry->id != NULL; entry++)
      length = count_shared_start(entry->title, first, length);
  return length > 0 ? g_strndup(first, length) : g_strdup(first);
}

const GraftCatalogueEntry *
graft_catalogue_recommend(GraftModelFlags capability, guint64 vram)
{
  const GraftCatalogueEntry *best = NULL;
  int fewest = G_MAXINT;

  for (const GraftFamily *const *family = graft_families; *family != NULL; family++) {
    for (const GraftCatalogueEntry *entry = (*family)->catalogue; entry->id != NULL; entry++) {
      /* Any other flag, or an adapter, takes it further from a plain base that anyone may download.
       */
      int drawbacks = __builtin_popcount(entry->flags & ~capability & ~GRAFT_MODEL_EDITS) +
                      (graft_catalogue_extras(entry)->training_adapter != NULL);

      if ((entry->flags & capability) != capability || drawbacks > fewest)
        continue;
      if (best == NULL || drawbacks < fewest ||
          (graft_catalogue_least_vram(best) > vram && entry->vram_gib < best->vram_gib))
        best = entry;
      fewest = drawbacks;
    }
  }
  return best;
}

char *
graft_catalogue_find_comfyui(void)
{
  for (gsize i = 0; i < G_N_ELEMENTS(comfyui_folders); i++) {
    g_autofree char *folder = g_build_filename(g_get_home_dir(), comfyui_folders[i], NULL);

    if (graft_path_exists(folder, "models/loras"))
      return g_steal_pointer(&folder);
  }
  return NULL;
}
