/* Images as people see them: upright, in 8-bit sRGB, with white behind what is transparent. */
#pragma once

#include "base/error.h"

#define GRAFT_MAX_IMAGE_BYTES ((gsize) 1 << 30)
#define GRAFT_MAX_MEGAPIXELS 250
#define GRAFT_MAX_SIDE 100000 /* so that a strip one pixel wide can still be scaled to a bucket */

/* For each pixel. While it loads, an image exists as stored, upright, and without alpha. */
#define GRAFT_DECODING_BYTES 11

typedef struct {
  int width, height;
  int frames; /* of a clip; 0 for a still, and never 1 */
} GraftSize;

static inline int
graft_size_frames(GraftSize size)
{
  return MAX(size.frames, 1);
}

static inline gsize
graft_size_pixels(GraftSize size)
{
  return (gsize) size.width * size.height * graft_size_frames(size);
}

/* How much of @size a digest covers. In run folders, those of stills cover two sides only. */
static inline gsize
graft_size_bytes(GraftSize size)
{
  return size.frames > 0 ? sizeof size : offsetof(GraftSize, frames);
}

/* A part of an image. Where it is optional, a width of 0 means none. */
typedef struct {
  int left, top, width, height;
} GraftRect;

/* The size of @image's proportions that has at most @longest pixels a side. */
GraftSize graft_size_fit(GraftSize image, int longest);

/* Immutable once it is shared, and safe to pass between threads. */
typedef struct {
  GraftSize size;
  guint8 *rgba;    /* or NULL: a generated image with its transparency, which a PNG file keeps */
  guint8 pixels[]; /* [frames, height, width, 3] */
} GraftImage;

GraftImage *graft_image_new(GraftSize size);
GraftImage *graft_image_ref(GraftImage *image);
void graft_image_unref(GraftImage *image);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftImage, graft_image_unref)

static inline guint8
graft_blend(int level, int alpha, int behind)
{
  return (level * alpha + behind * (255 - alpha) + 127) / 255;
}

typedef enum {
  GRAFT_AS_COLOURS, /* in sRGB, with white behind */
  GRAFT_AS_WEIGHTS, /* the values as they are stored, with black behind */
  GRAFT_AS_OPACITY, /* alpha in all three channels */
} GraftReading;

/* Decodes a file's content. An error gives a reason, and leaves naming the file to the caller.
 * With @min_side above 0, the image may come smaller, down to that shorter side, which is quicker
 * for JPEG. @full (or NULL) gets the upright size either way. */
GraftImage *graft_image_decode(GBytes *content, GraftReading reading, int min_side, GraftSize *full,
                               GError **error);
/* Fails exactly where that does, but is quicker, and gives only the upright size. */
gboolean graft_image_check(GBytes *content, GraftSize *size, GError **error);
GraftImage *graft_image_load(const char *path, int min_side, GraftSize *full, GError **error);
/* @format is "png" or "jpeg". */
GBytes *graft_image_encode(const GraftImage *image, const char *format, GError **error);
gboolean graft_image_save_png(const GraftImage *image, const char *path, GError **error);

/* From [frames, height, width, 3] in −1…1, or for the second [height, width, 4]. */
GraftImage *graft_image_from_floats(const float *values, GraftSize size);
GraftImage *graft_image_from_rgba_floats(const float *values, GraftSize size);

/* A window on an image that has been scaled. */
typedef struct {
  GraftSize scaled, size;
  int left, top;
  gboolean flip;

  /* Of a clip, whose length is in @size. */
  int start;      /* its first frame, counted at… */
  float rate;     /* …so many a second; with 0, as the video has them */
  guint32 jitter; /* seeds the augmentation of a dataset format; 0 for none */
} GraftCrop;

/* Scales by Lanczos' filter, and writes one frame's window as [height, width, 3] in −1…1. */
void graft_image_crop(const GraftImage *image, GraftCrop crop, float *values);
GraftImage *graft_image_scale(const GraftImage *image, GraftSize size);

/* A window as [height, width, 4], from one file's GRAFT_AS_COLOURS and GRAFT_AS_OPACITY. What is
 * fully transparent is black. */
void graft_image_crop_with_alpha(const GraftImage *image, const GraftImage *opacity, GraftCrop crop,
                                 float *values);

double graft_lanczos(double x); /* with three lobes */
