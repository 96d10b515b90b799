#include "io/image/image.h"

#include "base/file.h"

#include <gdk-pixbuf/gdk-pixbuf.h>
#include <math.h>

GraftImage *
graft_image_new(GraftSize size)
{
  GraftImage *image = g_atomic_rc_box_alloc(sizeof *image + graft_size_pixels(size) * 3);

  image->size = size;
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

gboolean
graft_image_save_png(const GraftImage *image, const char *path, GError **error)
{
  g_autoptr(GdkPixbuf) pixbuf =
    gdk_pixbuf_new_from_data(image->pixels, GDK_COLORSPACE_RGB, FALSE, 8, image->size.width,
                             image->size.height, image->size.width * 3, NULL, NULL);
  g_autofree char *png = NULL;
  gsize size = 0;

  return gdk_pixbuf_save_to_buffer(pixbuf, &png, &size, "png", error, NULL) &&
         graft_file_write(path, png, size, error);
}

GraftImage *
graft_image_from_floats(const float *values, GraftSize size)
{
  GraftImage *image = graft_image_new(size);

  for (gsize i = 0; i < graft_size_pixels(size) * 3; i++)
    image->pixels[i] = (guint8) lrintf(fminf(fmaxf((values[i] + 1) * 127.5F, 0), 255));
  return image;
}
