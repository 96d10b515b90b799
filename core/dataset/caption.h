/* What training makes of a caption. */
#pragma once

#include "base/error.h"

#define GRAFT_MAX_TEXT_BYTES 32768
#define GRAFT_TRIGGER_MARK "[trigger]"

/* The caption of an image that has none of its own. Each of these may be NULL. */
const char *graft_caption_inherit(const char *of_concept, const char *of_folder,
                                  const char *of_run);

/* @text with @trigger (or NULL) in place of "[trigger]", and plain brackets for escaped ones. */
char *graft_caption_substitute(const char *text, const char *trigger);

/* @own, or @prompt if that is empty, with @trigger put in front unless it is there already.
 * The last two may be NULL. */
char *graft_caption_compose(const char *own, const char *prompt, const char *trigger);
