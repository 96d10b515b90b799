/* What a vision-language model is asked, and how its answer becomes a caption. */
#pragma once

#include "vision/caption-settings.h"
#include "vision/vlm.h"

typedef struct {
  char *instruction;
  char *answer;                /* its first words, or "" */
  char *start;                 /* those of them that belong to the caption */
  gboolean is_one_sentence;    /* the model would ramble on after that */
  gboolean drops_medium;       /* "a painting of a ship" becomes "a ship" */
  const char *const *not_next; /* as in GraftVlmPrompt */
} GraftCaptionPrompt;

/* That for a clip has no instruction if the model should see just one of its frames. */
GraftCaptionPrompt graft_caption_prompt_new(GraftVlmKind kind, const GraftCaptionSettings *settings,
                                            gboolean is_clip);
GraftVlmPrompt graft_caption_prompt_for_vlm(const GraftCaptionPrompt *prompt);
void graft_caption_prompt_clear(GraftCaptionPrompt *prompt);

/* Why such a model cannot do what @settings ask; or NULL. */
const char *graft_caption_prompt_warning(GraftVlmKind kind, const GraftCaptionSettings *settings);

/* Whether the @text that the model has added so far is all that is wanted. */
gboolean graft_caption_prompt_is_answered(const GraftCaptionPrompt *prompt, const char *text);

/* One line. A @text that @is_cut_off loses its unfinished part. */
char *graft_caption_prompt_finish(const GraftCaptionPrompt *prompt, const char *text,
                                  gboolean is_cut_off);
