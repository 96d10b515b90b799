/* Where a model's files come from: a folder, or a repository on the Hugging Face hub. The hub is
 * asked only for a file that its cache lacks, so a model on disk needs no network. */
#pragma once

#include "base/progress.h"
#include "io/config.h"
#include "io/weights/safetensors.h"

typedef struct GraftRepository GraftRepository;

/* @source is a folder or a hub id. @progress must outlive the repository. */
GraftRepository *graft_repository_open(const char *source, const GraftProgress *progress,
                                       GError **error);
void graft_repository_free(GraftRepository *repository);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftRepository, graft_repository_free)

/* The local path of the first of @names that exists in @folder, which may be "". If that takes a
 * download, those of @extras (or NULL) that exist are fetched before it. */
char *graft_repository_find(GraftRepository *repository, const char *folder,
                            const char *const *names, const char *const *extras, GError **error);

/* Whether the file is on disk, or the hub can be asked and lists it. */
gboolean graft_repository_has(GraftRepository *repository, const char *folder, const char *name);
GraftConfig *graft_repository_config(GraftRepository *repository, const char *folder,
                                     const char *name, GError **error);

/* Whether the hub turned out to have a newer commit than the one that earlier files came from. */
gboolean graft_repository_changed(const GraftRepository *repository);

/* From now on, the files of @folder are looked for at the top. The name is borrowed. */
void graft_repository_map_to_root(GraftRepository *repository, const char *folder);

/* From now on, looks only at what is on disk. */
void graft_repository_stay_offline(GraftRepository *repository);

/* From now on, a safetensors file that is not on disk is found as its header alone, under a name
 * that only graft_repository_open_tensors() can open. Call it once. */
void graft_repository_fetch_only_headers(GraftRepository *repository);

/* Opens a safetensors file that graft_repository_find() has given. */
GraftSafetensors *graft_repository_open_tensors(const GraftRepository *repository, const char *path,
                                                GError **error);

/* Whether @text has the form OWNER/NAME. */
gboolean graft_is_hub_id(const char *text);

/* Whether it has the form OWNER/NAME/FILE.safetensors, with or without folders before the file. */
gboolean graft_is_hub_file(const char *text);
