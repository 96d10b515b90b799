/* A texture of an image, a video's frame or a mask, which is loaded in the background once it is
 * drawn. Tiles and the canvas draw with these. */
#pragma once

#include "drawing.h"
#include "job/dataset-store.h"

typedef struct {
  const char *path;
  GraftVideo *video; /* with a @frame above 0, this is read in place of @path */
  int frame;
  GraftMaskVersion *mask; /* or this is, as an overlay for an image of @size */
  GraftSize size;
  int detail; /* pixels on the longer side */
} GraftPictureSource;

/* All zero at first. */
typedef struct {
  GtkWidget *widget;
  GraftPictureSource source; /* that was last asked for; a deep copy */
  GCancellable *loading;
  GdkTexture *texture; /* or NULL */
  gboolean is_broken;
} GraftPicture;

/* Loads @source unless it has that already, and then redraws @widget. Meanwhile it keeps its last
 * texture if that is of the same path. */
void graft_picture_load(GraftPicture *picture, GtkWidget *widget, GraftPictureSource source);
void graft_picture_clear(GraftPicture *picture);

GraftPictureSource graft_picture_of_item(const GraftDatasetItem *item, int detail);
GraftPictureSource graft_picture_of_mask(const GraftDatasetItem *item, int detail);

/* Tints what @part of @mask leaves out, in a texture of @size. */
GdkTexture *graft_mask_overlay_new(const GraftMask *mask, GraftRect part, GraftSize size);

/* The largest rectangle of @aspect ratio in the middle of @room, on whole pixels. */
graphene_rect_t graft_fit_within(graphene_rect_t room, double aspect);
/* Where @part of an image of @size is, when all of it is drawn in @frame. */
graphene_rect_t graft_place_within(graphene_rect_t frame, GraftSize size, GraftRect part);

/* Dims what lies in @frame around @kept. */
void graft_dim_around(GtkSnapshot *snapshot, graphene_rect_t frame, graphene_rect_t kept);
/* The same for what a centred crop within the user's crop would cut away. */
void graft_dim_cropped(GtkSnapshot *snapshot, graphene_rect_t frame, const GraftDatasetItem *item);
