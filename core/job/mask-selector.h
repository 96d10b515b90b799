/* Click-to-select. A thread keeps DINOv2 and the last image's tokens, so that only the first click
 * on an image has to wait. */
#pragma once

#include "job/dataset-store.h"

typedef struct GraftMaskSelector GraftMaskSelector;

GraftMaskSelector *graft_mask_selector_new(const GraftOptions *options);
void graft_mask_selector_close(GraftMaskSelector *selector); /* it does not wait for the thread */

/* Finds the thing at @point of the item's image, as levels for a mask of @size. Without a
 * @callback, it only gets ready for that image. */
void graft_mask_selector_request(GraftMaskSelector *selector, const GraftDatasetItem *item,
                                 GraftPosition point, GraftSize size, GCancellable *cancellable,
                                 GAsyncReadyCallback callback, gpointer data);
guint8 *graft_mask_selector_finish(GAsyncResult *result, GError **error);
