#include "io/image/image.h"

#include "base/file.h"

#include <gdk-pixbuf/gdk-pixbuf.h>
#include <math.h>

GraftSize
graft_size_fit(GraftSize image, int longest)
{
  double scale = MIN((double) longest / MAX(image.width, image.height), 1);

  return (GraftSize){MAX((int) lround(image.width * scale), 1),
                     MAX((int) lround(image.height * scale), 1), 0};
}

GraftImage *
graft_image_new(GraftSize size)
{
  GraftImage *image = g_atomic_rc_box_alloc(sizeof *image + graft_size_pixels(size) * 3);

  image->size = size;
  image->rgba = NULL;
  return image;
}

GraftImage *
graft_image_ref(GraftImage *image)
{
  return g_atomic_rc_box_acquire(image);
}

void
graft_image_unref(GraftImage *image)
{
  g_atomic_rc_box_release(image);
}

GBytes *
graft_image_encode(const GraftImage *image, const char *format, GError **error)
{
  gboolean has_alpha = image->rgba != NULL;
  g_autoptr(GdkPixbuf) pixbuf = gdk_pixbuf_new_from_data(
    has_alpha ? image->rgba : image->pixels, GDK_COLORSPACE_RGB, has_alpha, 8, image->size.width,
    image->size.height, image->size.width * (has_alpha ? 4 : 3), NULL, NULL);
  char *data = NULL;
  gsize size = 0;

  return gdk_pixbuf_save_to_buffer(pixbuf, &data, &size, format, error, NULL)
           ? g_bytes_new_take(data, size)
           : NULL;
}

gboolean
graft_image_save_png(const GraftImage *image, const char *path, GError **error)
{
  g_autoptr(GBytes) png = graft_image_encode(image, "png", error);

  return png != NULL &&
         graft_file_write(path, g_bytes_get_data(png, NULL), g_bytes_get_size(png), error);
}

static guint8
level_of(float value)
{
  return (guint8) lrintf(fminf(fmaxf((value + 1) * 127.5F, 0), 255));
}

GraftImage *
graft_image_from_floats(const float *values, GraftSize size)
{
  GraftImage *image = graft_image_new(size);

  for (gsize i = 0; i < graft_size_pixels(size) * 3; i++)
    image->pixels[i] = level_of(values[i]);
  return image;
}

GraftImage *
graft_image_from_rgba_floats(const float *values, GraftSize size)
{
  gsize count = graft_size_pixels(size);
  GraftImage *image = g_atomic_rc_box_alloc(sizeof *image + count * (3 + 4));

  image->size = size;
  image->rgba = image->pixels + 3 * count;
  for (gsize i = 0; i < 4 * count; i++)
    image->rgba[i] = level_of(values[i]);
  for (gsize i = 0; i < 3 * count; i++) {
    const guint8 *pixel = image->rgba + i / 3 * 4;
    image->pixels[i] = graft_blend(pixel[i % 3], pixel[3], 255);
  }
  return image;
}
