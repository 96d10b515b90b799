/* A tagger's tags, as selected_tags.csv lists them, and which of them go into a caption. */
#pragma once

#include "vision/caption-settings.h"

typedef struct {
  char *name;   /* with spaces for underscores */
  int category; /* Danbooru's */
} GraftTag;

/* An array of GraftTag, from the @text of a file that errors call @path. */
GArray *graft_tags_parse(const char *text, const char *path, GError **error);

/* The class word, and then the likeliest tags first, between commas. */
char *graft_tags_choose(const GArray *tags, const float *probabilities,
                        const GraftCaptionSettings *settings);
