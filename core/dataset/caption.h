/* What training makes of a caption. */
#pragma once

#include "base/error.h"
#include "base/random.h"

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

/* @caption as it is, or @by_lines each of its lines that says something. Never empty. */
GStrv graft_caption_split(const char *caption, gboolean by_lines);

/* @caption with its tags, the parts between commas, in an order sampled from @rng. The first @kept
 * stay in place, as does a first tag with @trigger (or NULL) in it. Where "|||" occurs, the tags
 * before it stay instead, and so do those after a second. */
char *graft_caption_shuffle(const char *caption, guint kept, const char *trigger, GraftRandom rng);
