#include "io/image.h"

#include "base/file.h"

#include <gdk-pixbuf/gdk-pixbuf.h>
#include <math.h>

GraftImage *
graft_image_new(GraftSize size)
{
  GraftImage *image = g_atomic_rc_box_alloc(sizeof *image + (gsize) size.width * size.height * 3);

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

typedef struct {
  int enough;
  GraftSize stored;
} Decoding;

static gboolean
is_too_large(GraftSize size)
{
  return (gint64) size.width * size.height > GRAFT_MAX_MEGAPIXELS * G_GINT64_CONSTANT(1000000);
}

static void
on_size_known(GdkPixbufLoader *loader, int width, int height, Decoding *decoding)
{
  int divisor = 1;

  decoding->stored = (GraftSize){width, height};
  if (is_too_large(decoding->stored)) {
    gdk_pixbuf_loader_set_size(loader, 0, 0); /* ends the decoding */
    return;
  }
  while (decoding->enough > 0 && divisor < 8 &&
         MIN(width, height) / (2 * divisor) >= decoding->enough)
    divisor *= 2;
  if (divisor > 1)
    gdk_pixbuf_loader_set_size(loader, (width + divisor - 1) / divisor,
                               (height + divisor - 1) / divisor);
}

/* Decoders fill in what a cut-off JPEG lacks, so look for the end marker, stepping over segments:
 * a thumbnail has a marker of its own. */
static gboolean
jpeg_is_whole(const guint8 *data, gsize size)
{
  for (gsize at = 2; at + 1 < size;) {
    guint8 marker = data[at] == 0xff ? data[at + 1] : 0;
    gboolean has_length = marker >= 0xc0 && marker != 0xff && (marker < 0xd0 || marker > 0xd9);

    if (marker == 0xd9)
      return TRUE;
    at += has_length && at + 3 < size ? 2 + data[at + 2] * 256 + data[at + 3] : 1;
  }
  return FALSE;
}

static gboolean
starts_with(const guint8 *data, gsize size, const char *magic)
{
  return size >= strlen(magic) && memcmp(data, magic, strlen(magic)) == 0;
}

static guint32
read_number(const guint8 *data, int bytes, gboolean big_endian)
{
  guint32 value = 0;

  for (int i = 0; i < bytes; i++)
    value = value << 8 | data[big_endian ? i : bytes - 1 - i];
  return value;
}

/* From the first directory of a TIFF structure; 0 if it has none. */
static guint32
read_orientation(const guint8 *exif, gsize size)
{
  gsize skip = starts_with(exif, size, "Exif") ? MIN(6, size) : 0;
  const guint8 *tiff = exif + skip;
  gboolean big = starts_with(tiff, size -= skip, "MM");
  gsize at = size >= 8 ? read_number(tiff + 4, 4, big) : size;

  for (gsize left = at + 2 <= size ? read_number(tiff + at, 2, big) : 0;
       left > 0 && at + 14 <= size; left--, at += 12)
    if (read_number(tiff + at + 2, 2, big) == 0x0112)
      return read_number(tiff + at + 10, 2, big);
  return 0;
}

/* gdk-pixbuf reads the EXIF of JPEG and TIFF, but not the chunk that PNG and WebP keep it in. */
static void
note_orientation(GdkPixbuf *pixbuf, const guint8 *data, gsize size, gboolean png)
{
  for (gsize at = png ? 8 : 12, length; (png || starts_with(data, size, "RIFF")) && at + 8 <= size;
       at += 8 + length + (png ? 4 : length % 2)) {
    length = read_number(data + at + (png ? 0 : 4), 4, png);
    if (length <= size - at - 8 &&
        memcmp(data + at + (png ? 4 : 0), png ? "eXIf" : "EXIF", 4) == 0) {
      char digit[] = {(char) ('0' + MIN(read_orientation(data + at + 8, length), 9)), '\0'};
      gdk_pixbuf_set_option(pixbuf, "orientation", digit);
    }
  }
}

static GraftImage *
flatten(GdkPixbuf *pixbuf, GraftReading reading)
{
  GraftImage *image =
    graft_image_new((GraftSize){gdk_pixbuf_get_width(pixbuf), gdk_pixbuf_get_height(pixbuf)});
  int channels = gdk_pixbuf_get_n_channels(pixbuf);
  guint8 *to = image->pixels;

  for (gsize row = 0; row < (gsize) image->size.height; row++) {
    const guint8 *from = gdk_pixbuf_read_pixels(pixbuf) + row * gdk_pixbuf_get_rowstride(pixbuf);

    for (int column = 0; column < image->size.width; column++, from += channels)
      for (int c = 0, alpha = channels == 3 ? 255 : from[3]; c < 3; c++)
        *to++ = reading == GRAFT_AS_OPACITY   ? alpha
                : reading == GRAFT_AS_WEIGHTS ? (from[c] * alpha + 127) / 255
                                              : 255 - ((255 - from[c]) * alpha + 127) / 255;
  }
  return image;
}

GraftImage *
graft_image_decode(GBytes *content, GraftReading reading, int enough, GraftSize *full,
                   GError **error)
{
  gsize size = 0;
  const guint8 *data = g_bytes_get_data(content, &size);

  if (size == 0)
    return graft_refuse_null(error, _("The file is empty"));
  gboolean jpeg = starts_with(data, size, "\xff\xd8"), png = starts_with(data, size, "\x89PNG");
  if ((jpeg && !jpeg_is_whole(data, size)) ||
      (png && memmem(data, size, "\0\0\0\0IEND", 8) == NULL))
    return graft_refuse_null(error, _("The file is cut short"));

  /* Left to guess, gdk-pixbuf needs the desktop's MIME database, which a server may lack. */
  g_autoptr(GdkPixbufLoader) loader =
    jpeg || png ? gdk_pixbuf_loader_new_with_type(jpeg ? "jpeg" : "png", error)
                : gdk_pixbuf_loader_new();
  g_autoptr(GError) cause = NULL;
  Decoding decoding = {.enough = jpeg ? enough : 0};

  if (loader == NULL)
    return NULL;
  g_signal_connect(loader, "size-prepared", G_CALLBACK(on_size_known), &decoding);
  gboolean ok =
    gdk_pixbuf_loader_write(loader, data, size, &cause) && gdk_pixbuf_loader_close(loader, &cause);
  GdkPixbuf *stored = ok ? gdk_pixbuf_loader_get_pixbuf(loader) : NULL;

  if (is_too_large(decoding.stored))
    return graft_refuse_null(error, _("It has more than %d megapixels"), GRAFT_MAX_MEGAPIXELS);

  if (stored != NULL)
    note_orientation(stored, data, size, png);

  g_autoptr(GdkPixbuf) upright =
    stored != NULL ? gdk_pixbuf_apply_embedded_orientation(stored) : NULL;
  if (upright == NULL)
    return graft_refuse_null(error, "%s",
                             cause != NULL ? cause->message : _("It cannot be decoded"));

  const char *orientation = gdk_pixbuf_get_option(stored, "orientation");
  gboolean turned =
    orientation != NULL && orientation[0] >= '5' && orientation[0] <= '8' && orientation[1] == '\0';
  if (full != NULL)
    *full = turned ? (GraftSize){decoding.stored.height, decoding.stored.width} : decoding.stored;
  return flatten(upright, reading);
}

GraftImage *
graft_image_load(const char *path, int enough, GraftSize *full, GError **error)
{
  g_autoptr(GBytes) content = graft_file_read(path, GRAFT_MAX_IMAGE_BYTES, error);
  return content != NULL ? graft_image_decode(content, GRAFT_AS_COLOURS, enough, full, error) : NULL;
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

  for (gsize i = 0; i < (gsize) size.width * size.height * 3; i++)
    image->pixels[i] = (guint8) lrintf(fminf(fmaxf((values[i] + 1) * 127.5F, 0), 255));
  return image;
}
