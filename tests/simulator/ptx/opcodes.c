/* Finds the form that an opcode's spelling matches, once for each spelling. */
#include "ptx/warp.h"

#include <fenv.h>

static SimForm *forms;

void
sim_form_add(SimForm *form)
{
  form->next = forms;
  forms = form;
}

static const SimForm *
find_form(const char *spelling)
{
  for (SimForm *form = forms; form; form = form->next) {
    if (strncmp(form->pattern, spelling, strcspn(form->pattern, ".([")) != 0)
      continue;
    if (!form->regex) {
      /* A dot in a pattern is a dot. */
      g_autoptr(GString) pattern = g_string_new(form->pattern);

      g_string_replace(pattern, ".", "\\.", 0);
      g_string_append_c(pattern, '$');
      form->regex = g_regex_new(pattern->str, G_REGEX_ANCHORED, 0, NULL);
    }
    if (g_regex_match(form->regex, spelling, 0, NULL))
      return form;
  }
  return NULL;
}

static void
read_modifier(SimOpcode *opcode, const char *word)
{
  static const struct {
    const char *word;
    int space, rounding;
  } meanings[] = {
    {"global", SIM_GLOBAL, -1},      {"const", SIM_GLOBAL, -1}, {"shared", SIM_SHARED, -1},
    {"shared::cta", SIM_SHARED, -1}, {"local", SIM_LOCAL, -1},  {"param", SIM_PARAM, -1},
    {"rz", -1, FE_TOWARDZERO},       {"rm", -1, FE_DOWNWARD},   {"rp", -1, FE_UPWARD},
  };

  for (gsize i = 0; i < G_N_ELEMENTS(meanings); i++) {
    if (g_str_equal(word, meanings[i].word) && meanings[i].space >= 0)
      opcode->space = meanings[i].space;
    else if (g_str_equal(word, meanings[i].word))
      opcode->rounding = meanings[i].rounding;
  }
  opcode->transposed |= g_str_equal(word, "trans");
  if (strchr("vx", word[0]) && g_ascii_isdigit(word[1]))
    opcode->count = word[1] - '0';
  if (strchr("bsuf", word[0]) && g_ascii_isdigit(word[1])) {
    opcode->size = (int) g_ascii_strtoll(word + 1, NULL, 10) / 8;
    opcode->is_signed = word[0] == 's';
  }
}

const SimOpcode *
sim_opcode_get(const char *spelling)
{
  static GHashTable *known;

  if (!known)
    known = g_hash_table_new(g_str_hash, g_str_equal);

  SimOpcode *opcode = g_hash_table_lookup(known, spelling);
  const SimForm *form = opcode ? NULL : find_form(spelling);
  if (form) {
    g_auto(GStrv) words = g_strsplit(spelling, ".", -1);

    opcode = g_new(SimOpcode, 1);
    *opcode = (SimOpcode){form, SIM_GENERIC, .rounding = -1, .count = 1};
    for (int i = 1; words[i]; i++)
      read_modifier(opcode, words[i]);
    g_hash_table_insert(known, g_strdup(spelling), opcode);
  }
  return opcode;
}
