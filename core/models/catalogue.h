/* Models to choose from: those that the families recommend, and those found on this computer. */
#pragma once

#include "models/model.h"

typedef struct {
  char *source; /* what --model takes */
  char *title;
  const GraftOffer *offer; /* NULL for one that was only found */
  gboolean on_disk;
  gboolean usable; /* a single-file checkpoint is not */
} GraftListing;

/* Looks in the hub's cache and in @folders, which are installations of ComfyUI or the Stable
 * Diffusion web UI, besides their usual places. It reads files, but makes no connection. */
GPtrArray *graft_catalogue_list(const char *const *folders);

/* ComfyUI's folder at one of its usual places, or NULL. */
char *graft_catalogue_find_comfyui(void);
