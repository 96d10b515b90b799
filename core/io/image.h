/* Pictures as people see them: upright, in 8-bit sRGB, with white behind what is transparent. */
#pragma once

#include "base/error.h"

#define GRAFT_MAX_IMAGE_BYTES ((gsize) 1 << 30)
#define GRAFT_MAX_MEGAPIXELS 250
#define GRAFT_MAX_SIDE 100000 /* so that a strip one pixel wide can still be scaled to a bucket */

typedef struct {
  int width, height;
} GraftSize;

/* Immutable once it is shared, and safe to pass between threads. */
typedef struct {
  GraftSize size;
  guint8 pixels[]; /* [height, width, 3] */
} GraftImage;

GraftImage *graft_image_new(GraftSize size);
GraftImage *graft_image_ref(GraftImage *image);
void graft_image_unref(GraftImage *image);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftImage, graft_image_unref)

typedef enum {
  GRAFT_AS_COLOURS, /* in sRGB, with white behind */
  GRAFT_AS_WEIGHTS, /* the values as they are stored, with black behind */
  GRAFT_AS_OPACITY, /* alpha in all three channels */
} GraftReading;

/* Decodes a file's content. An error gives a reason, and leaves naming the file to the caller.
 * With @enough above 0, the picture may come smaller, down to that shorter side, which is quicker
 * for JPEG. @full (or NULL) gets the upright size either way. */
GraftImage *graft_image_decode(GBytes *content, GraftReading reading, int enough, GraftSize *full,
                               GError **error);
/* Fails exactly where that does, but is quicker, and gives only the upright size. */
gboolean graft_image_check(GBytes *content, GraftSize *size, GError **error);
GraftImage *graft_image_load(const char *path, int enough, GraftSize *full, GError **error);
gboolean graft_image_save_png(const GraftImage *image, const char *path, GError **error);

/* From [height, width, 3] in −1…1. */
GraftImage *graft_image_from_floats(const float *values, GraftSize size);

/* A window on a picture that has been scaled. */
typedef struct {
  GraftSize scaled, size;
  int left, top;
  gboolean flip;
} GraftCrop;

/* Scales by Lanczos' filter, and writes the window as [height, width, 3] in −1…1. */
void graft_image_crop(const GraftImage *image, GraftCrop crop, float *values);
