/* HEIC and AVIF, through libheif. It brings several video codecs with it, so it is opened only when
 * such an image turns up. It turns images by their own boxes, which overrule EXIF. */
#include "io/image/raster.h"

#include <dlfcn.h>
#include <libheif/heif.h>

#define FUNCTIONS(X)                         \
  X(init)                                    \
  X(context_alloc)                           \
  X(context_free)                            \
  X(context_read_from_memory_without_copy)   \
  X(context_get_primary_image_handle)        \
  X(image_handle_release)                    \
  X(image_handle_get_width)                  \
  X(image_handle_get_height)                 \
  X(image_handle_has_alpha_channel)          \
  X(image_handle_is_premultiplied_alpha)     \
  X(image_handle_get_raw_color_profile_size) \
  X(image_handle_get_raw_color_profile)      \
  X(image_handle_get_nclx_color_profile)     \
  X(nclx_color_profile_free)                 \
  X(decode_image)                            \
  X(image_get_width)                         \
  X(image_get_height)                        \
  X(image_get_bits_per_pixel)                \
  X(image_get_plane_readonly)                \
  X(image_release)

#define DECLARE(name) __typeof__(heif_##name) *(name);
static struct {
  FUNCTIONS(DECLARE)
} heif;

static gpointer
open_library(gpointer unused)
{
  void *library = dlopen("libheif.so.1", RTLD_NOW | RTLD_LOCAL);
  gboolean whole = library != NULL;

#define BIND(name) whole = whole && (heif.name = dlsym(library, "heif_" #name)) != NULL;
  FUNCTIONS(BIND)
  if (whole)
    heif.init(NULL); /* a plug-in that fails to load shows when it is needed */
  return whole ? library : NULL;
}

static gboolean
check(struct heif_error result, gboolean avif, GError **error)
{
  if (result.code == heif_error_Ok)
    return TRUE;
  if (result.subcode != heif_suberror_Unsupported_codec &&
      result.code != heif_error_Plugin_loading_error)
    return graft_refuse_damaged(error, result.message);
  if (avif)
    return graft_refuse(error, _("libheif has no decoder for AVIF. Install libheif-plugin-dav1d."));
  return graft_refuse(error, _("libheif has no decoder for HEIC. Install libheif-plugin-libde265, "
                               "or on Fedora libheif-freeworld from RPM Fusion."));
}

/* The colours are described by an ICC profile, or by the numbers that video uses. */
static gboolean
read_colours(const struct heif_image_handle *handle, GraftRaster *raster, GError **error)
{
  gsize size = heif.image_handle_get_raw_color_profile_size(handle);
  struct heif_color_profile_nclx *video = NULL;

  if (size > 0) {
    void *icc = g_malloc0(size);

    heif.image_handle_get_raw_color_profile(handle, icc);
    raster->profile = g_bytes_new_take(icc, size);
    return TRUE;
  }
  if (heif.image_handle_get_nclx_color_profile(handle, &video).code != heif_error_Ok)
    return TRUE;

  gboolean hdr =
    video->transfer_characteristics == heif_transfer_characteristic_ITU_R_BT_2100_0_PQ ||
    video->transfer_characteristics == heif_transfer_characteristic_ITU_R_BT_2100_0_HLG;
  if (video->color_primaries == heif_color_primaries_SMPTE_EG_432_1 || /* Display P3 */
      video->color_primaries == heif_color_primaries_ITU_R_BT_2020_2_and_2100_0)
    raster->profile = graft_profile_from_primaries(
      (const double[4][2]){{video->color_primary_white_x, video->color_primary_white_y},
                           {video->color_primary_red_x, video->color_primary_red_y},
                           {video->color_primary_green_x, video->color_primary_green_y},
                           {video->color_primary_blue_x, video->color_primary_blue_y}});
  heif.nclx_color_profile_free(video);
  return !hdr || graft_refuse(error, _("It has HDR colours, which would look washed out. Export it "
                                       "as an ordinary image."));
}

static gboolean
copy_pixels(const struct heif_image *image, gboolean alpha, GraftRaster *raster, GError **error)
{
  const enum heif_channel all = heif_channel_interleaved;
  int stride = 0;
  const guint8 *plane = heif.image_get_plane_readonly(image, all, &stride);

  if (plane == NULL || heif.image_get_bits_per_pixel(image, all) != (alpha ? 32 : 24))
    return graft_refuse_damaged(error, NULL);
  if (!graft_raster_set_size(raster, heif.image_get_width(image, all),
                             heif.image_get_height(image, all), error) ||
      !graft_raster_allocate(raster, alpha ? GRAFT_PIXELS_RGBA : GRAFT_PIXELS_RGB, error))
    return FALSE;
  for (gsize row = 0; row < (gsize) raster->size.height; row++)
    memcpy(graft_raster_row(raster, row), plane + row * stride,
           (gsize) raster->size.width * raster->channels);
  return TRUE;
}

static gboolean
decode(const struct heif_image_handle *handle, gboolean avif, GraftRaster *raster, GError **error)
{
  gboolean alpha = heif.image_handle_has_alpha_channel(handle);
  enum heif_chroma chroma = alpha ? heif_chroma_interleaved_RGBA : heif_chroma_interleaved_RGB;
  struct heif_image *image = NULL;
  gboolean ok =
    graft_raster_set_size(raster, heif.image_handle_get_width(handle),
                          heif.image_handle_get_height(handle), error) &&
    read_colours(handle, raster, error) &&
    check(heif.decode_image(handle, &image, heif_colorspace_RGB, chroma, NULL), avif, error) &&
    copy_pixels(image, alpha, raster, error);

  if (ok && heif.image_handle_is_premultiplied_alpha(handle))
    graft_raster_unpremultiply(raster);
  g_clear_pointer(&image, heif.image_release);
  return ok;
}

/* Does a box end beyond the file? Lengths of 0 and 1 stand for "the rest" and "see further on". */
static gboolean
is_cut_short(const guint8 *data, gsize size)
{
  for (gsize at = 0, length; at + 8 <= size; at += length) {
    length = graft_read_number(data + at, 4, TRUE);
    if (length < 8)
      return FALSE;
    if (length > size - at)
      return memcmp(data + at + 4, "mdat", 4) == 0 || memcmp(data + at + 4, "meta", 4) == 0;
  }
  return FALSE;
}

gboolean
graft_decode_heif(const guint8 *data, gsize size, GraftRaster *raster, GError **error)
{
  static GOnce library = G_ONCE_INIT;

  if (is_cut_short(data, size))
    return graft_refuse_cut_short(error);
  if (g_once(&library, open_library, NULL) == NULL)
    return graft_refuse(error, _("HEIC and AVIF need libheif. Install libheif1, or on Fedora and "
                                 "Arch libheif."));

  gboolean avif = memmem(data, MIN(size, 64), "avi", 3) != NULL; /* among the brands */
  struct heif_context *context = heif.context_alloc();
  struct heif_image_handle *handle = NULL;
  gboolean ok =
    check(heif.context_read_from_memory_without_copy(context, data, size, NULL), avif, error) &&
    check(heif.context_get_primary_image_handle(context, &handle), avif, error) &&
    decode(handle, avif, raster, error);

  g_clear_pointer(&handle, heif.image_handle_release);
  heif.context_free(context);
  return ok;
}
