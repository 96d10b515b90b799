/* What samples are drawn on: their size, and the pictures that an edit starts from. */
#pragma once

#include "dataset/collection.h"
#include "models/model.h"
#include "train/options.h"

typedef struct {
  GraftFrame frame;                        /* the sizes only */
  float *references[GRAFT_MAX_REFERENCES]; /* pixels */
} GraftCanvas;

/* The references are those of @options, or else those of @example, which may be NULL. */
GraftCanvas *graft_canvas_new(const GraftOptions *options, const GraftModel *model,
                              const GraftItem *example, GError **error);
void graft_canvas_free(GraftCanvas *canvas);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftCanvas, graft_canvas_free)
