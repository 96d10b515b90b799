/* The variants of one caption: by its lines, and by the order of its tags. */
#pragma once

#include "base/random.h"

/* @caption as it is, or @by_lines each of its lines that says something. Never empty. */
GStrv graft_caption_split(const char *caption, gboolean by_lines);

/* @caption with its tags, the parts between commas, in an order sampled from @rng. The first @kept
 * stay in place, as does a first tag with @trigger (or NULL) in it. Where "|||" occurs, the tags
 * before it stay instead, and so do those after a second. */
char *graft_caption_shuffle(const char *caption, guint kept, const char *trigger, GraftRandom rng);
