/* Captions: the text file beside a picture, and what training makes of it. */
#pragma once

#include "base/error.h"

#define GRAFT_MAX_TEXT_BYTES 32768

/* Where the caption of @picture is, or would be. */
char *graft_caption_path(const char *picture);

/* The caption of @picture without outer white space; "" if it has none. That file, even if it is
 * empty, wins over a metadata file. */
char *graft_caption_read(const char *picture, GError **error);

/* @text with @trigger (or NULL) in place of "[trigger]". */
char *graft_caption_substitute(const char *text, const char *trigger);

/* @own, or @prompt if that is empty, with @trigger put in front unless it is there already.
 * The last two may be NULL. */
char *graft_caption_compose(const char *own, const char *prompt, const char *trigger);
