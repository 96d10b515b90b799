#include "wording.h"

#include "options/options.h"

const char *
graft_choice_title(const char *choice)
{
  static const char *const titles[][2] = {
    {"auto", N_("Automatic")},
    {"on", N_("On")},
    {"off", N_("Off")},
    {"random", N_("Random")},
    {"start", N_("Beginning")},
    {"center", N_("Centre")},
    {"subject", N_("Random, on the subject")},
    {"constant", N_("Constant")},
    {"linear", N_("Linear")},
    {"cosine", N_("Cosine")},
    {"cpu", N_("CPU")},
    {"all-cards", N_("All GPUs")},
    {"cuda", N_("GPU")},
    {"noise", N_("Noise")},
    {"velocity", N_("Velocity (v-prediction)")},
    {"uniform", N_("Uniform")},
    {"logit-normal", N_("Logit-normal")},
    {"mode", N_("Mode")},
    {"none", N_("None")},
    {"sigma-sqrt", N_("Inverse square of sigma")},
    {"cosmap", N_("Cosine map")},
    {"as-stored", N_("As stored")},
    {"cosine-restarts", N_("Cosine with restarts")},
    {"polynomial", N_("Polynomial")},
    {"lora", "LoRA"},
    {"dora", "DoRA"},
    {"lokr", "LoKr"},
    {"alpha", N_("By opacity")},
    {"whole", N_("One text")},
    {"variants", N_("Variants")},
  };

  for (gsize i = 0; i < G_N_ELEMENTS(titles); i++)
    if (g_str_equal(choice, titles[i][0]))
      return _(titles[i][1]);
  for (int kind = 0; kind < GRAFT_N_OPTIMIZERS; kind++)
    if (g_str_equal(choice, graft_optimizer_names[kind]))
      return _(graft_optimizers[kind].title);
  return choice;
}

static gboolean
is_value_of(const GraftOption *option, const char *word)
{
  if (option->type == GRAFT_OPTION_CHOICE)
    return g_strv_contains(option->choices, word);
  if (option->type == GRAFT_OPTION_SWITCH)
    return g_str_equal(word, "on") || g_str_equal(word, "off");
  return g_ascii_isdigit(*word) || g_str_equal(word, "auto") ||
         (g_str_equal(option->key, "layers") && g_str_equal(word, "all"));
}

static gboolean
put_field(const GMatchInfo *match, GString *message, gpointer unused)
{
  g_autofree char *whole = g_match_info_fetch(match, 0), *key = g_match_info_fetch(match, 1),
                  *word = g_match_info_fetch(match, 2);
  const GraftOption *option = key != NULL && *key != '\0' ? graft_option_find(key, NULL) : NULL;
  gboolean has_word = word != NULL && *word != '\0';

  if (option == NULL)
    g_string_append(message, whole);
  else if (has_word && is_value_of(option, word))
    /* Translators: a field and its value. */
    g_string_append_printf(message, _("“%s: %s”"), _(option->label), graft_choice_title(word));
  else
    g_string_append_printf(message, _("“%s”"), _(option->label));
  if (option != NULL && has_word && !is_value_of(option, word))
    g_string_append_printf(message, " %s", word);
  return FALSE;
}

char *
graft_name_fields(const char *message)
{
  if (message == NULL)
    return NULL;

  /* A quoted key that opens the message, any other quotation, or a flag with the next word. */
  g_autoptr(GRegex) names =
    g_regex_new("(?|^[“„]([a-z][a-z0-9-]*)[”“]|“[^”]*”|„[^“]*“|"
                "(?<![^\\s(])--([a-z][a-z0-9-]*+)(?: (\\w[\\w-]*+(?:\\.\\d+)?))?)",
                0, 0, NULL);
  g_autofree char *valid = g_utf8_make_valid(message, -1);

  return g_regex_replace_eval(names, valid, -1, 0, 0, put_field, NULL, NULL);
}

static gboolean
put_label(const GMatchInfo *match, GString *sentence, gpointer unused)
{
  g_autofree char *key = g_match_info_fetch(match, 0);
  const GraftOption *option = graft_option_find(key, NULL);

  g_string_append(sentence, option != NULL ? _(option->label) : key);
  return FALSE;
}

char *
graft_name_imported_fields(const char *sentence)
{
  g_autoptr(GRegex) keys = g_regex_new("(?<=[“„])[a-z][a-z0-9-]*+(?=[”“=])(?!. = )", 0, 0, NULL);
  g_autofree char *valid = g_utf8_make_valid(sentence, -1);

  return g_regex_replace_eval(keys, valid, -1, 0, 0, put_label, NULL, NULL);
}
