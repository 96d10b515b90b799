/* One repository on the Hugging Face hub, and its place in the cache that other programs share:
 * blobs/HASH holds content, snapshots/COMMIT links to it by name, and refs/main names a commit. */
#pragma once

#include "base/progress.h"

typedef struct GraftHub GraftHub;

char *graft_hub_cache_folder(void);

/* Keeps an access token where Hugging Face's own programs do, for the user's eyes only. */
gboolean graft_hub_save_token(const char *token, GError **error);
gboolean graft_hub_remove_token(GError **error);

/* The file or the variable that has the token in use, or NULL. */
char *graft_hub_token_source(void);

/* Makes no connection. @progress must outlive the hub. */
GraftHub *graft_hub_new(const char *id, const GraftProgress *progress);
void graft_hub_free(GraftHub *hub);

/* The folder of the commit that the cache calls main, or NULL. */
char *graft_hub_cached_snapshot(const GraftHub *hub);

/* The names of the files in @folder, as the hub had them when first asked. Do not change it. */
GPtrArray *graft_hub_list(GraftHub *hub, const char *folder, GError **error);

/* Brings a listed file into the cached snapshot. It resumes, and checks the file's hash. */
gboolean graft_hub_fetch(GraftHub *hub, const char *folder, const char *name, GError **error);

/* At most the first @count bytes of a listed file, which are not kept, and the file's @size. */
GBytes *graft_hub_fetch_start(GraftHub *hub, const char *folder, const char *name, gsize count,
                              gint64 *size, GError **error);
