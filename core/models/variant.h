/* Models of one family that have the same shapes, such as a base and its distilled twin. */
#pragma once

#include "io/config.h"
#include "io/weights/safetensors.h"

/* A list of these ends with {0}. Its first is the one that is assumed. */
typedef struct {
  const char *name; /* for --variant */
  const char *title;

  /* Regular expressions for the words of a file's name or of the title in its metadata, in lower
   * case with spaces between: "wan 2 2 t 2 v high". The first variant whose pattern matches is
   * taken, or else the first whose hint does. */
  const char *pattern, *hint;
  const char *marker; /* or a tensor that only its files have */

  const char *index, *scheduler, *denoiser; /* what its configs say, for graft_constants() */
  const char *repository; /* on the hub, if its other networks are not the first's */
  gboolean is_distilled, is_unsupported;
  gboolean adds_reference; /* it runs the others' very weights, and takes a --reference */
} GraftVariant;

/* Tells which of @variants is in @file. @reason is a full sentence for people. */
const GraftVariant *graft_variant_guess(const GraftVariant *variants, const GraftSafetensors *file,
                                        char **reason);

/* The names of those that Graft trains, with commas between. */
char *graft_variant_list_supported(const GraftVariant *variants);

/* The one that is called @name. @variants may be NULL, and the error names the @model. */
const GraftVariant *graft_variant_find(const GraftVariant *variants, const char *name,
                                       const char *model, GError **error);
