/* Masks from DINOv2's patch tokens. All of this is slow, and belongs on a worker thread. */
#pragma once

#include "dataset/dataset.h"
#include "io/image/mask.h"
#include "vision/embedder.h"

GraftPatches *graft_patches_load(GraftEmbedder *embedder, const GraftImageFile *file,
                                 GError **error);

/* What the images of one concept have in common. */
typedef struct GraftSubject GraftSubject;

/* Looks at a sample of @images, which are GraftImageFile. Damaged ones are passed over. */
GraftSubject *graft_subject_find(GraftEmbedder *embedder, const GPtrArray *images,
                                 const GraftProgress *progress, GError **error);
#define GRAFT_SAMPLED_MASKS 6

/* What the masks of that many of @images mark. Each has a mask. */
GraftSubject *graft_subject_learn(GraftEmbedder *embedder, const GPtrArray *images,
                                  const GraftProgress *progress, GError **error);
void graft_subject_free(GraftSubject *subject);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftSubject, graft_subject_free)

/* These three give @size.height rows of @size.width bytes: 255 on what they select, and 0
 * elsewhere. @size has the image's proportions, and may be as large or small as the caller likes.
 */

/* The subject in any @image of that concept, with its holes filled. If the file is at fault, and
 * not the device, the error is a refusal. */
guint8 *graft_subject_mask(GraftSubject *subject, GraftEmbedder *embedder,
                           const GraftImageFile *image, GraftSize size, GError **error);

guint8 *graft_subject_select(const GraftSubject *subject, const GraftPatches *patches,
                             GraftSize size);

/* The thing at (@x, @y), which are shares of the width and the height. It takes milliseconds. */
guint8 *graft_select_at(const GraftPatches *patches, double x, double y, GraftSize size);

/* graft_subject_mask() at a size that is fine enough to be scaled to the image's. It refuses an
 * image in which the subject is not found. */
GraftMask *graft_subject_outline(GraftSubject *subject, GraftEmbedder *embedder,
                                 const GraftImageFile *image, GError **error);
