/* What captioners are asked, and what becomes of their answers. */
#include "support.h"

#include "vision/caption-prompt.h"

static void
check(GraftVlmKind kind, GraftCaptionSettings settings, const char *text, gboolean is_cut_off,
      const char *expected)
{
  GraftCaptionPrompt prompt = graft_caption_prompt_new(kind, &settings, FALSE);
  g_autofree char *caption = graft_caption_prompt_finish(&prompt, text, is_cut_off);

  g_assert_cmpstr(caption, ==, expected);
  graft_caption_prompt_clear(&prompt);
}

TEST(the_class_word_starts_a_caption)
{
  static const char *const cases[][2] = {
    {"dog", "a dog on grass"},           {"owl", "an owl on grass"},
    {"unicorn", "a unicorn on grass"},   {"boots", "boots on grass"},
    {"dress", "a dress on grass"},       {"the Rex", "the Rex on grass"},
    {"猫 \\1 #", "a 猫 \\1 # on grass"},
  };

  for (gsize i = 0; i < G_N_ELEMENTS(cases); i++)
    check(GRAFT_VLM_SMOLVLM, (GraftCaptionSettings){.class_word = cases[i][0]}, " on grass.", FALSE,
          cases[i][1]);
  check(GRAFT_VLM_QWEN3, (GraftCaptionSettings){.class_word = "owl"}, " sits.\n\nIt is dark.",
        FALSE, "An owl sits. It is dark.");
}

TEST(an_animal_is_not_taken_for_a_product)
{
  GraftCaptionSettings settings = {.goal = GRAFT_CAPTION_SUBJECT};
  GraftCaptionPrompt prompt = graft_caption_prompt_new(GRAFT_VLM_QWEN3, &settings, FALSE);

  g_assert_true(
    g_regex_match_simple("pose.*Do not describe.*fur, breed", prompt.instruction, 0, 0));
  g_assert_false(g_regex_match_simple("product|brand|held", prompt.instruction, 0, 0));
  g_assert_nonnull(graft_caption_prompt_warning(GRAFT_VLM_SMOLVLM, &settings));
  graft_caption_prompt_clear(&prompt);
}

TEST(a_style_loses_its_medium)
{
  const char *text = " an old oil painting of a ship with a picture of a cat.";

  check(GRAFT_VLM_SMOLVLM, (GraftCaptionSettings){.goal = GRAFT_CAPTION_STYLE}, text, FALSE,
        "a ship with a picture of a cat");
  check(GRAFT_VLM_SMOLVLM, (GraftCaptionSettings){0}, text, FALSE,
        "an old oil painting of a ship with a picture of a cat");
}

TEST(an_unfinished_end_is_dropped)
{
  GraftCaptionSettings own = {.instruction = "Describe it."};

  check(GRAFT_VLM_QWEN3, own, "A dog, wet. It is 1.5 m, and", TRUE, "A dog, wet.");
  check(GRAFT_VLM_QWEN3, own, "A dog, wet, and with a", TRUE, "A dog, wet");
  check(GRAFT_VLM_QWEN3, own, "A dog. It is wet.", TRUE, "A dog. It is wet.");
  check(GRAFT_VLM_QWEN3, own, "A dog with a", TRUE, "A dog with a");
}

TEST(a_loop_ends_the_answer)
{
  GraftCaptionSettings own = {.instruction = "Describe it."};
  GraftCaptionPrompt prompt = graft_caption_prompt_new(GRAFT_VLM_SMOLVLM, &own, FALSE);
  const char *loop = " A dog. The sky is blue and clear.\nIt sits. The sky is blue and clear.";

  for (gsize length = 0; length <= strlen(loop); length++) {
    g_autofree char *start = g_strndup(loop, length);

    g_assert_cmpint(graft_caption_prompt_is_answered(&prompt, start), ==, length == strlen(loop));
  }
  check(GRAFT_VLM_SMOLVLM, own, loop, FALSE, "A dog. The sky is blue and clear. It sits.");
  graft_caption_prompt_clear(&prompt);
}

TEST(any_answer_gives_one_line)
{
  static const char *const pieces[] = {" ", "\n",  "\r", "\t",  ".",   ", ",
                                       "a", "dog", "猫", "\\1", "\x01"};

  for (int round = 0; round < 200; round++) {
    GraftCaptionSettings settings = {.goal = round % GRAFT_N_CAPTION_GOALS};
    GraftCaptionPrompt prompt = graft_caption_prompt_new(
      g_test_rand_bit() ? GRAFT_VLM_SMOLVLM : GRAFT_VLM_QWEN3, &settings, FALSE);
    g_autoptr(GString) text = g_string_new(NULL);

    for (int i = g_test_rand_int_range(0, 320); i > 0; i--)
      g_string_append(text, pieces[g_test_rand_int_range(0, G_N_ELEMENTS(pieces))]);

    g_autofree char *caption = graft_caption_prompt_finish(&prompt, text->str, g_test_rand_bit());
    g_assert_true(g_utf8_validate(caption, -1, NULL));
    g_assert_false(g_regex_match_simple("\\p{Cc}|  |^ | $", caption, 0, 0));
    g_assert_null(strchr(prompt.instruction, '#'));
    graft_caption_prompt_clear(&prompt);
  }
}
