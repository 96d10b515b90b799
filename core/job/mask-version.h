/* One state of an image's mask, as the undo history keeps it. References are counted, and any
 * thread may use one. NULL stands for no mask. */
#pragma once

#include "base/digest.h"
#include "io/image/mask.h"

/* Masks are edited with at most so many pixels a side, which is finer than any model's latents. */
#define GRAFT_MASK_DETAIL 2048

typedef struct GraftMaskVersion GraftMaskVersion;

/* The file is read when it is first needed, and before it is replaced. @digest is that of the
 * content that the scan found. */
GraftMaskVersion *graft_mask_version_new_for_file(const char *path, GraftDigest digest);
GraftMaskVersion *graft_mask_version_new(const GraftMask *mask);

GraftMaskVersion *graft_mask_version_ref(GraftMaskVersion *version);
void graft_mask_version_unref(GraftMaskVersion *version);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftMaskVersion, graft_mask_version_unref)

GraftMask *graft_mask_version_load(GraftMaskVersion *version, GraftSize size, GError **error);

/* Replaces @before with @after at @path, for an image of @size. It refuses if another program has
 * changed the file. With @is_superseded it only checks that, since another save is to follow. All
 * calls must come from one thread at a time. */
gboolean graft_mask_version_save(GraftMaskVersion *before, GraftMaskVersion *after,
                                 const char *path, GraftSize size, gboolean is_superseded,
                                 GError **error);
