/* Unicode as Hugging Face's tokenizers see it. */
#pragma once

#include <glib.h>

/* Normal form C of valid UTF-8. g_utf8_normalize() takes quadratic time over accents. */
char *graft_unicode_compose(const char *text);

/* Compiles a pattern that was written for Oniguruma, or gives NULL. */
GRegex *graft_unicode_pattern(const char *pattern);
