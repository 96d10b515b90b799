/* A network's matrices that are rounded to a smaller type or repacked, in one file of the cache.
 *
 * Recording the network lists the matrices, and that is enough to plan. Running the conversion then
 * gives them their data. docs/formats.md describes the file. */
#pragma once

#include "base/digest.h"
#include "base/progress.h"
#include "io/weights/safetensors.h"

/* In the order of the choices of --weights. */
typedef enum {
  GRAFT_STORAGE_AS_STORED,
  GRAFT_STORAGE_INT8,
  GRAFT_STORAGE_FP8,
  GRAFT_STORAGE_NF4,

  /* With one of those: what int8 matmuls read is stored as they read it, unless it takes fewer
     bits. */
  GRAFT_STORAGE_FOR_INT8_MATMUL = 1 << 2,
} GraftStorage;

typedef struct GraftConversion GraftConversion;

GraftConversion *graft_conversion_new(GraftStorage storage);
void graft_conversion_free(GraftConversion *conversion);

/* What takes the place of @source, the weight at @path, or NULL if it stays as it is. The result
 * has no data until the conversion has run, and @source needs none until then. */
const GraftStoredTensor *graft_conversion_replace(GraftConversion *conversion, const char *path,
                                                  const GraftStoredTensor *source);

/* Maps the file, after making it if it is missing, damaged or out of date. */
gboolean graft_conversion_run(GraftConversion *conversion, const GraftProgress *progress,
                              GError **error);
gboolean graft_conversion_is_done(const GraftConversion *conversion);

/* The bytes that running would add to the cache. */
guint64 graft_conversion_disk_need(const GraftConversion *conversion);

/* Adds the format, if anything is converted. Int8 matmuls are the device's to tell apart. */
GraftDigest graft_conversion_digest(const GraftConversion *conversion, GraftDigest before);

void graft_conversion_evict(const GraftConversion *conversion);

/* Where all converted weights are kept. */
char *graft_conversion_folder(void);
