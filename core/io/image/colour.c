/* From an image's own colours to sRGB, through Little CMS. A profile that is damaged, or is for
 * other channels than the image's, is passed over, as viewers do. */
#include "io/image/raster.h"

#include <lcms2.h>

#define PROBE_LEVELS 16

/* NULL unless the profile describes @space. */
static cmsHTRANSFORM
open_transform(GBytes *icc, cmsColorSpaceSignature space, cmsUInt32Number from, cmsUInt32Number to)
{
  cmsHPROFILE own = cmsOpenProfileFromMem(g_bytes_get_data(icc, NULL), g_bytes_get_size(icc));
  cmsHTRANSFORM transform = NULL;

  if (own == NULL)
    return NULL;
  if (cmsGetColorSpace(own) == space) {
    cmsHPROFILE srgb = cmsCreate_sRGBProfile();

    transform = cmsCreateTransform(own, from, srgb, to, INTENT_PERCEPTUAL, 0);
    cmsCloseProfile(srgb);
  }
  cmsCloseProfile(own);
  return transform;
}

/* Most profiles are some maker's sRGB, which would only add rounding errors. */
static gboolean
changes_colours(cmsHTRANSFORM transform)
{
  for (int i = 0; i < PROBE_LEVELS * PROBE_LEVELS * PROBE_LEVELS; i++) {
    guint8 before[4] = {0}, after[4] = {0};

    for (int c = 0, rest = i; c < 3; c++, rest /= PROBE_LEVELS)
      before[c] = rest % PROBE_LEVELS * 255 / (PROBE_LEVELS - 1);
    cmsDoTransform(transform, before, after, 1);
    for (int c = 0; c < 3; c++)
      if (ABS(after[c] - before[c]) > 1)
        return TRUE;
  }
  return FALSE;
}

static void
convert_rgb(GraftRaster *raster, gsize count)
{
  cmsUInt32Number format = raster->channels == 3 ? TYPE_RGB_8 : TYPE_RGBA_8;
  cmsHTRANSFORM transform = open_transform(raster->profile, cmsSigRgbData, format, format);

  if (transform == NULL)
    return;
  if (changes_colours(transform))
    cmsDoTransform(transform, raster->pixels, raster->pixels, count); /* leaves alpha alone */
  cmsDeleteTransform(transform);
}

static void
convert_grey(GraftRaster *raster, gsize count)
{
  cmsHTRANSFORM transform =
    open_transform(raster->profile, cmsSigGrayData, TYPE_GRAY_8, TYPE_RGB_8);
  guint8 table[256][3];

  if (transform == NULL)
    return;
  for (int level = 0; level < 256; level++)
    cmsDoTransform(transform, &(guint8){level}, table[level], 1);
  cmsDeleteTransform(transform);
  for (gsize i = 0; i < count; i++) {
    guint8 *pixel = raster->pixels + i * raster->channels;

    if (pixel[0] == pixel[1] && pixel[0] == pixel[2]) /* editors leave it on coloured images */
      memcpy(pixel, table[pixel[0]], 3);
  }
}

/* In place: each pixel is read before anything is written over it. */
static void
convert_cmyk(GraftRaster *raster, gsize count, gboolean managed)
{
  cmsHTRANSFORM transform =
    managed ? open_transform(raster->profile, cmsSigCmykData, TYPE_CMYK_8, TYPE_RGBA_8) : NULL;

  if (transform != NULL) {
    cmsDoTransform(transform, raster->pixels, raster->pixels, count);
    cmsDeleteTransform(transform);
  }
  for (gsize i = 0; i < count; i++) {
    guint8 from[4];

    memcpy(from, raster->pixels + 4 * i, 4);
    for (int c = 0; c < 3; c++)
      raster->pixels[3 * i + c] =
        transform != NULL ? from[c] : ((255 - from[c]) * (255 - from[3]) + 127) / 255;
  }
  raster->format = GRAFT_PIXELS_RGB;
  raster->channels = 3;
}

void
graft_raster_convert(GraftRaster *raster, gboolean managed)
{
  gsize count = (gsize) raster->size.width * raster->size.height;

  managed = managed && raster->profile != NULL && g_bytes_get_size(raster->profile) > 0;
  if (raster->format == GRAFT_PIXELS_CMYK) {
    convert_cmyk(raster, count, managed);
  } else if (managed) {
    convert_rgb(raster, count);
    convert_grey(raster, count);
  }
}

GBytes *
graft_profile_from_primaries(const double xy[4][2])
{
  static const double srgb_curve[] = {2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045};
  cmsToneCurve *curve = cmsBuildParametricToneCurve(NULL, 4, srgb_curve);
  cmsCIExyY white = {xy[0][0], xy[0][1], 1};
  cmsCIExyYTRIPLE primaries = {
    {xy[1][0], xy[1][1], 1}, {xy[2][0], xy[2][1], 1}, {xy[3][0], xy[3][1], 1}};
  cmsHPROFILE profile =
    cmsCreateRGBProfile(&white, &primaries, (cmsToneCurve *[]){curve, curve, curve});
  cmsUInt32Number size = 0;

  cmsFreeToneCurve(curve);
  if (profile == NULL)
    return NULL;
  cmsSaveProfileToMem(profile, NULL, &size);

  void *icc = g_malloc0(size);
  cmsSaveProfileToMem(profile, icc, &size);
  cmsCloseProfile(profile);
  return g_bytes_new_take(icc, size);
}
