/* Editing captions, and saving them. */
#pragma once

#include "dataset/dataset.h"

/* The caption of one image. */
typedef struct {
  char *text;   /* NULL if its file cannot be read, and then it cannot be edited */
  char *file;   /* where edits go */
  char *listed; /* its text from a table or a JSON file, or "", if @file was not there; else NULL */
  const char *encoding; /* of @file, unless that is UTF-8; interned */
} GraftCaption;

GraftCaption graft_caption_open(const GraftImageFile *image, const char *encoding);
GraftCaption graft_caption_copy(const GraftCaption *caption);
void graft_caption_clear(GraftCaption *caption);

/* Refuses if the file no longer says what @before does. A file that the edits have made is removed
 * again when @text is what the image had without it. */
gboolean graft_caption_save(const GraftCaption *before, const char *text, GError **error);

typedef struct {
  GraftCaption before;
  char *text;
} GraftCaptionChange;

/* The same for each in order, and much quicker. It saves all that it can, and gives the first
 * error. */
gboolean graft_captions_save(const GraftCaptionChange *changes, gsize count, GError **error);

/* Says so if a caption for one of @images would take the place of a numbered folder's name, which
 * usually holds the trigger word. */
void graft_caption_warn_of_folder_name(const GPtrArray *images, const GraftProgress *progress);

/* Why an image is not captioned, if the one at @other has the same caption file. */
char *graft_caption_describe_sharing(const char *other);

/* None of these adds what is there already. */
typedef enum {
  GRAFT_REWRITE_PREFIX,
  GRAFT_REWRITE_SUFFIX,
  GRAFT_REWRITE_ADD_TAGS, /* which commas separate; they match whatever their case */
  GRAFT_REWRITE_REMOVE_TAGS,
  GRAFT_REWRITE_REPLACE,
} GraftRewriteKind;

typedef struct {
  GraftRewriteKind kind;
  const char *text, *replacement;
} GraftRewrite;

char *graft_caption_rewrite(const char *caption, GraftRewrite rewrite);
