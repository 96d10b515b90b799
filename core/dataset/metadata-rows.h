/* What the records in a table of captions mean, whatever its syntax. */
#pragma once

#include "io/json.h"

#define GRAFT_MAX_COLUMNS 1000

typedef struct {
  char *file;                 /* that has the row */
  int line;                   /* 0 in a JSON document */
  char *image;                /* absolute, like the paths below */
  gboolean may_match_by_name; /* it was written without a folder, or with another computer's */
  GString *caption;           /* a line for each row that names the image */
  GStrv references;           /* never NULL */
  char *mask;                 /* or NULL */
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

typedef struct {
  GraftMetadata *metadata;
  const char *path, *folder;
  GHashTable *by_image;   /* its rows, by graft_path_key() */
  GHashTable *others;     /* the names of the unknown columns that hold words */
  const char *column;     /* one of those, which has the captions; or NULL */
  gboolean says_anything; /* beyond the images' names */
  gboolean has_captions, names_images;
} GraftMetadataReader;

/* A fault @is_damage if it may have cost a caption. */
void graft_metadata_add_fault(GraftMetadataReader *reader, gboolean is_damage, const char *format,
                              ...) G_GNUC_PRINTF(3, 4);
void graft_metadata_add_row(GraftMetadataReader *reader, json_t *record, int line);
void graft_metadata_add_member(GraftMetadataReader *reader, const char *name, json_t *value);

/* A record is a JSON object whose keys are folded column names. */
extern const char *const graft_image_columns[], *const graft_caption_columns[];
char *graft_column_name_fold(const char *written);
json_t *graft_record_new(json_t *written);
const json_t *graft_record_get(const json_t *record, const char *const *names);
void graft_record_append_caption(GString *caption, const json_t *record);
gboolean graft_text_has_words(const char *text);

static inline gboolean
graft_json_is_path(const json_t *value)
{
  return json_string_length(value) > 0 && json_string_length(value) < PATH_MAX;
}
