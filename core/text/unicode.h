/* Unicode as Hugging Face's tokenizers see it. */
#pragma once

#include <glib.h>

/* Normal form C of valid UTF-8. g_utf8_normalize() takes quadratic time over accents. */
char *graft_unicode_compose(const char *text);

/* Compiles a pattern that was written for Oniguruma, or gives NULL if it is no plain splitter. */
GRegex *graft_unicode_pattern(const char *pattern);

typedef struct {
  int begin, end; /* in bytes */
} GraftTextSpan;

/* The GraftTextSpan of every match of @pattern in @text, which is valid UTF-8. */
GArray *graft_unicode_find_all(const GRegex *pattern, const char *text);
