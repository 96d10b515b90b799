/* Editing captions: changing them, saving the changes and undoing them. This is the only code that
 * writes to a dataset's folder, and it writes only caption files. */
#pragma once

#include "dataset/dataset.h"

/* The caption of one image. */
typedef struct {
  char *text;   /* NULL if its file cannot be read, and then it cannot be edited */
  char *file;   /* where edits go */
  char *listed; /* its text from a table or a JSON file, or "", if @file was not there; else NULL */
  char *image;  /* the image's path */
  const char *encoding; /* of @file, unless that is UTF-8; interned */
} GraftCaption;

GraftCaption graft_caption_open(const GraftImageFile *image, const char *encoding);
void graft_caption_clear(GraftCaption *caption);

typedef struct GraftCaptionEditor GraftCaptionEditor;

GraftCaptionEditor *graft_caption_editor_new(void);
void graft_caption_editor_free(GraftCaptionEditor *editor);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftCaptionEditor, graft_caption_editor_free)

/* All changes from one of these calls to the next are undone together. */
void graft_caption_editor_begin(GraftCaptionEditor *editor);

/* Returns whether that changes @caption. */
gboolean graft_caption_editor_set(GraftCaptionEditor *editor, GraftCaption *caption,
                                  const char *text);

/* Replaces @old with @text or, if @old is NULL, puts @text in front. An empty caption starts from
 * @inherited, which is what its image is trained with. */
gboolean graft_caption_editor_rewrite(GraftCaptionEditor *editor, GraftCaption *caption,
                                      const char *inherited, const char *old, const char *text);

gboolean graft_caption_editor_can_undo(const GraftCaptionEditor *editor);
/* @captions has a GraftCaption for each image's path. The folder may have been read again. */
void graft_caption_editor_undo(GraftCaptionEditor *editor, GHashTable *captions);

/* The changes since the last call. Any thread may save them, as long as their order is kept. */
GArray *graft_caption_editor_take_changes(GraftCaptionEditor *editor);

/* Saves all that it can, and gives the first error. */
gboolean graft_caption_changes_save(const GArray *changes, GError **error);
