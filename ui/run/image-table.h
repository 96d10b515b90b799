/* Images in rows and columns with titles, as large as its room allows. It scrolls in a
 * GtkScrolledWindow, and has widgets only for the cells that are in view. */
#pragma once

#include "thumbnail.h"

#define GRAFT_TYPE_IMAGE_TABLE (graft_image_table_get_type())
G_DECLARE_FINAL_TYPE(GraftImageTable, graft_image_table, GRAFT, IMAGE_TABLE, GtkWidget)

/* Cells are counted row by row. */
typedef struct {
  const char *cell_name; /* of their buttons */

  /* Sets up @thumbnail, and returns the cell's description, or NULL if it has no image. */
  char *(*show)(gpointer owner, int cell, GtkWidget *thumbnail);
  void (*activate)(gpointer owner, int cell);
} GraftImageSource;

/* It fills @scrolled. @owner is a widget that holds that. */
GraftImageTable *graft_image_table_new(GtkWidget *scrolled, const GraftImageSource *source,
                                       gpointer owner);

/* Each shows every cell anew. The second has no titles, and as many columns as fit. */
void graft_image_table_set_titles(GraftImageTable *table, GStrv columns, GStrv rows);
void graft_image_table_set_count(GraftImageTable *table, int count);

/* For a table that gains columns. Its height sizes its images, and its last column stays in view
 * while it @follows, unless the user has scrolled back. */
void graft_image_table_set_growing(GraftImageTable *table, gboolean follows);
