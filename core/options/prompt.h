/* A prompt with settings of its own, written on one line as in kohya's prompt files:
 *
 *   a cat --w 768 --h 512 --d 42 --s 20 --l 4.5 --n blurry
 *
 * These are the width, height, seed, steps, CFG scale and negative prompt. Any other “--” is text.
 */
#pragma once

#include "options/options.h"

typedef struct {
  char *text;
  char *negative;           /* NULL if it has none of its own */
  int width, height, steps; /* 0 likewise */
  double guidance;          /* GRAFT_AUTO likewise */
  gboolean has_seed;
  guint64 seed;
} GraftPrompt;

GraftPrompt *graft_prompt_parse(const char *line, GError **error);
void graft_prompt_free(GraftPrompt *prompt);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftPrompt, graft_prompt_free)

/* A line that graft_prompt_parse() takes back. */
char *graft_prompt_format(const GraftPrompt *prompt);

/* Gives @prompt those settings of @defaults that it lacks. */
void graft_prompt_fill(GraftPrompt *prompt, const GraftPrompt *defaults);
