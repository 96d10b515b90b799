/* metadata.jsonl and metadata.csv: a table that gives the captions of the pictures in its folder
 * and those within. All of this is safe in any thread. */
#pragma once

#include "base/error.h"

typedef struct {
  char *file; /* that has the row */
  int line;
  char *picture;    /* absolute, like the paths below */
  GString *caption; /* a line for each row that names the picture */
  GStrv sources;    /* never NULL */
  char *mask;       /* or NULL */
} GraftRow;

typedef struct {
  GPtrArray *rows;        /* GraftRow, in the file's order */
  GHashTable *by_picture; /* the same, by graft_path_key() */
  GPtrArray *faults;      /* what is wrong with the file or its lines, as sentences */
  char *stamp;            /* changes with the file */
} GraftMetadata;

gboolean graft_is_metadata_name(const char *name);

/* NULL if there is no such file. It is read again only when it has changed. */
GraftMetadata *graft_metadata_open(const char *path);
void graft_metadata_unref(GraftMetadata *metadata);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftMetadata, graft_metadata_unref)

/* From the nearest file, beside @picture or above it, that has a row for it; or NULL. */
GraftRow *graft_metadata_find(const char *picture);
void graft_row_unref(GraftRow *row);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftRow, graft_row_unref)
