/* Models to choose from: those that the families recommend, and those found on this computer. */
#pragma once

#include "base/file.h"
#include "models/loader.h"

typedef struct {
  char *source; /* what --model takes */
  char *title;
  const GraftCatalogueEntry *entry; /* NULL for one that was only found */
  const GraftFamily *family;        /* that offers the entry, if any does */
  gboolean on_disk;
  gboolean may_edit; /* a single file is not opened, so there this is a guess */
} GraftModelChoice;

/* Looks in the hub's cache and in @folders, which are installations of ComfyUI or the Stable
 * Diffusion web UI, besides their usual places. It reads files, but makes no connection. */
GPtrArray *graft_catalogue_list(const char *const *folders);

/* By its name: safetensors or GGUF. */
gboolean graft_catalogue_is_weights_file(const char *path);

/* The files and folders for @role, a text encoder or a VAE, in the installation that holds the file
 * @model. */
GStrv graft_catalogue_list_networks(const char *model, GraftNetworkRole role);

/* The first good base that anyone may download and that fits in @vram bytes, if need be by
 * offloading, or else the lightest. @capability is 0, or one flag that it must have. */
const GraftCatalogueEntry *graft_catalogue_recommend(GraftModelFlags capability, guint64 vram);

/* The family that offers @id, or NULL. */
const GraftFamily *graft_catalogue_family_of(const char *id);

/* The entry with this @id, and the one that @model is a copy or a fine-tune of; or NULL. */
const GraftCatalogueEntry *graft_catalogue_find(const char *id);
const GraftCatalogueEntry *graft_catalogue_entry_of(const GraftModel *model);

/* Never NULL, although @entry may be. */
const GraftCatalogueExtras *graft_catalogue_extras(const GraftCatalogueEntry *entry);

/* The published one whose file has the name of @source, on the hub or as a copy; or NULL. */
const GraftFewStepLora *graft_catalogue_find_few_step(const GraftFamily *family,
                                                      const char *source);

/* The words that start the titles of all models whose family has the name of this one. */
char *graft_catalogue_family_title(const GraftFamily *family);

static inline guint64
graft_catalogue_memory(const GraftCatalogueEntry *entry, gboolean on_gpu)
{
  return (guint64) ((on_gpu ? entry->vram_gib : entry->ram_gib) * 1024 * GRAFT_MIB);
}

static inline guint64
graft_catalogue_least_vram(const GraftCatalogueEntry *entry)
{
  return (guint64) (entry->least_vram_gib * 1024 * GRAFT_MIB);
}

/* ComfyUI's folder at one of its usual places, or NULL. */
char *graft_catalogue_find_comfyui(void);
