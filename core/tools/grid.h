/* A grid of samples over two of checkpoint, strength, prompt, seed and run. */
#pragma once

#include "io/image/image.h"
#include "train/event.h"

#define GRAFT_MAX_GRID_CELLS 1000

typedef struct {
  GraftOptions *request; /* see train/requests.h; NULL if the run has no such checkpoint */
  char *folder;          /* of its run; NULL for the base model, or for a LoRA file on its own */
  int step;
} GraftGridCell;

typedef struct {
  int columns, rows;
  char *title;                     /* what all cells share */
  GStrv column_titles, row_titles; /* "" along an axis that is none */
  GraftGridCell *cells;            /* row by row */
} GraftGrid;

/* Of the run folders or LoRA files in options->files, as `graft-cli grid` takes them. */
GraftGrid *graft_grid_new(const GraftOptions *options, GError **error);
void graft_grid_free(GraftGrid *grid);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftGrid, graft_grid_free)

/* The indices of the cells that have a request, in the order that loads the least. */
GArray *graft_grid_order(const GraftGrid *grid);

/* sheet.c: the grid as one labelled image. */
typedef struct GraftSheet GraftSheet;

GraftSheet *graft_sheet_new(const GraftGrid *grid);
void graft_sheet_free(GraftSheet *sheet);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftSheet, graft_sheet_free)

/* It takes the middle frame of a clip, and shrinks what would make the sheet too large. */
void graft_sheet_put(GraftSheet *sheet, int cell, GraftImage *image);
gboolean graft_sheet_save(const GraftSheet *sheet, const char *path, GError **error);

/* grid-job.c: writes the sheet to options->output. Its last event's text is a report in JSON. */
GraftEvent *graft_write_grid(const GraftOptions *options, const GraftChannel *channel,
                             GError **error);
