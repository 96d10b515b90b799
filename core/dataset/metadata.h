/* Tables of captions, in CSV, JSON or JSON Lines. */
#pragma once

#include "base/error.h"

typedef struct {
  char *file;         /* that has the row */
  int line;           /* 0 in a JSON document */
  char *image;        /* absolute, like the paths below */
  gboolean is_adrift; /* it was written without a folder, or with another computer's */
  GString *caption;   /* a line for each row that names the image */
  GStrv sources;      /* never NULL */
  char *mask;         /* or NULL */
} GraftMetadataRow;

GraftMetadataRow *graft_metadata_row_ref(GraftMetadataRow *row);
void graft_metadata_row_unref(GraftMetadataRow *row);
/* By its extension. Other rows may be from a table that is about other things. */
gboolean graft_metadata_row_names_image(const GraftMetadataRow *row);

typedef struct {
  GPtrArray *rows;    /* GraftMetadataRow, in the file's order */
  GPtrArray *faults;  /* what is wrong with the file or its lines, as sentences */
  const char *damage; /* the first of them that may have cost a caption; or NULL */
} GraftMetadata;

/* @text is from the file at @path, whose extension gives the format. The paths in it start at
 * @folder, which is absolute. */
GraftMetadata *graft_metadata_parse(const char *text, const char *path, const char *folder);
void graft_metadata_free(GraftMetadata *metadata);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftMetadata, graft_metadata_free)

/* The caption in the JSON file of one image; "" if it has none. */
char *graft_metadata_parse_caption(const char *text, const char *path, GError **error);
