#include "vision/caption-prompt.h"

/* A greedy decoder that says a sentence again is in a loop. Group 1 is all before the repeat. */
#define REPEAT "^((?:.*[.!?])?\\s*+([^.!?]{20,}+[.!?]).*)\\2$"

/* In each of these, # stands for the class word. */
static const struct {
  const char *instruction;
  const char *usual_class;
} goals[GRAFT_N_CAPTION_GOALS] = {
  [GRAFT_CAPTION_GENERAL] =
    {"Describe the #, the action, the setting, the lighting and the medium.", "subject"},
  [GRAFT_CAPTION_CHARACTER] =
    {"Describe the #'s pose, expression and clothing, the setting, the "
     "lighting and the framing. Do not describe the #'s face, hair, eyes, "
     "skin, fur, body, age or breed, and give no name.",
     "main character"},
  [GRAFT_CAPTION_STYLE] = {"Describe only what is shown: the #, the action and the setting. Do not "
                           "mention the style, the medium, the technique or the palette, or that "
                           "it is a photo, a painting or a drawing.",
                           "subject"},
  [GRAFT_CAPTION_PRODUCT] = {"Describe where the # is, how it is placed or held, the background, "
                             "the lighting and the camera angle. Do not describe the #'s colour, "
                             "shape, material, design or brand, or any text on it.",
                             "product"},
  [GRAFT_CAPTION_SUBJECT] =
    {"Describe where the # is, its pose or position, anything that it is doing, the background, "
     "the lighting and the camera angle. Do not describe the #'s colour, shape, markings, fur, "
     "breed or material, and give no name.",
     "subject"},
};

static char *
with_article(const char *word)
{
  if (g_regex_match_simple("^(an?|the|some) ", word, G_REGEX_CASELESS, 0))
    return g_strdup(word);

  gboolean is_plural = g_regex_match_simple("[^siu']s$", word, G_REGEX_CASELESS, 0);
  gboolean has_vowel =
    g_regex_match_simple("^(?!uni|u[kst][aeiou]|eu)[aeiou]", word, G_REGEX_CASELESS, 0);
  return g_strconcat(is_plural ? "" : has_vowel ? "an " : "a ", word, NULL);
}

static GraftCaptionPrompt
instruct(const GraftCaptionSettings *settings, gboolean is_clip)
{
  const char *word = settings->class_word;
  g_autoptr(GString) text = g_string_new(goals[settings->goal].instruction);

  g_string_replace(text, "#", word != NULL ? word : goals[settings->goal].usual_class, 0);
  g_string_prepend(text, is_clip ? "These are frames of one video, in order. Write a caption for "
                                   "the video, which says what moves and how. "
                                 : "Write a caption for this image. ");
  g_string_append(text, " Use one or two plain sentences, and at most 50 words. State only what "
                        "is visible, and do not mention the image or the frames.");

  char *start =
    word != NULL && settings->goal != GRAFT_CAPTION_STYLE ? with_article(word) : g_strdup("");
  *start = g_ascii_toupper(*start);
  return (GraftCaptionPrompt){g_strdup(text->str), g_strdup(start), .start = start};
}

static gboolean
is_about_a_subject(const GraftCaptionSettings *settings)
{
  return settings->goal != GRAFT_CAPTION_GENERAL && settings->goal != GRAFT_CAPTION_STYLE;
}

/* SmolVLM is too small to leave out what it is told to. So its answer is begun for it, past the
 * place of the medium and of the subject's colour and kind, and cannot go on to describe it. */
static GraftCaptionPrompt
prime(const GraftCaptionSettings *settings)
{
  static const char *const describing[] = {" with", " that",  " which", " who", " is", " has",
                                           " made", " named", ",",      ".",    NULL};
  const char *word = settings->class_word;
  char *start = word != NULL ? with_article(word) : g_strdup("");

  return (GraftCaptionPrompt){
    g_strdup("Write a short caption for this image."),
    g_strconcat("A picture of", word != NULL ? " " : "", start, NULL),
    start,
    .is_one_sentence = TRUE,
    .drops_medium = settings->goal == GRAFT_CAPTION_STYLE,
    .not_next = word != NULL && is_about_a_subject(settings) ? describing : NULL,
  };
}

const char *
graft_caption_prompt_warning(GraftVlmKind kind, const GraftCaptionSettings *settings)
{
  if (kind != GRAFT_VLM_SMOLVLM || settings->instruction != NULL || settings->class_word != NULL ||
      !is_about_a_subject(settings))
    return NULL;
  return _("Without a class word, such as “dog”, SmolVLM describes the subject all the same.");
}

GraftCaptionPrompt
graft_caption_prompt_new(GraftVlmKind kind, const GraftCaptionSettings *settings, gboolean is_clip)
{
  if (is_clip && kind == GRAFT_VLM_SMOLVLM) /* several frames only confuse it */
    return (GraftCaptionPrompt){0};
  if (settings->instruction == NULL)
    return kind == GRAFT_VLM_SMOLVLM ? prime(settings) : instruct(settings, is_clip);

  char *instruction =
    settings->class_word != NULL
      ? g_strdup_printf("%s Call the subject \"%s\".", settings->instruction, settings->class_word)
      : g_strdup(settings->instruction);
  return (GraftCaptionPrompt){instruction, g_strdup(""), .start = g_strdup("")};
}

GraftVlmPrompt
graft_caption_prompt_for_vlm(const GraftCaptionPrompt *prompt)
{
  return (GraftVlmPrompt){prompt->instruction, prompt->answer, prompt->not_next};
}

void
graft_caption_prompt_clear(GraftCaptionPrompt *prompt)
{
  g_free(prompt->instruction);
  g_free(prompt->answer);
  g_free(prompt->start);
}

gboolean
graft_caption_prompt_is_answered(const GraftCaptionPrompt *prompt, const char *text)
{
  return g_regex_match_simple(prompt->is_one_sentence ? "\\pL{2}[.!]\"?$|\\S\\n" : REPEAT, text,
                              G_REGEX_DOTALL, 0);
}

static void
replace(char **text, const char *pattern, const char *replacement)
{
  g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_DOTALL, 0, NULL);
  g_autofree char *before = *text;

  *text = g_regex_replace(regex, before, -1, 0, replacement, 0, NULL);
}

char *
graft_caption_prompt_finish(const GraftCaptionPrompt *prompt, const char *text, gboolean is_cut_off)
{
  char *caption = g_strconcat(prompt->start, text, NULL);

  replace(&caption, "[\\s\\p{Cc}]+", " ");
  replace(&caption, REPEAT, "\\1");
  if (is_cut_off) /* back to the last sentence, or else to the last clause */
    replace(&caption, "^(?|(.*[.!?])(?: .*)?|(.*), .*)$", "\\1");
  if (prompt->drops_medium)
    replace(&caption,
            "^ ?an? ([\\w-]+ ){0,4}?(painting|drawing|illustration|sketch|cartoon|rendering|"
            "photo|photograph|picture|image) of ",
            "");
  if (prompt->is_one_sentence)
    replace(&caption, "\\. ?$", "");
  return g_strstrip(caption);
}
