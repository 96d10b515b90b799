#include "lora-tools/model-card.h"

#include "lora-tools/details.h"

char *
graft_model_card_find_base(const json_t *metadata)
{
  const char *recipe = graft_json_get_string(metadata, "graft.recipe");
  g_autoptr(GRegex) line =
    g_regex_new("^model=(\\w[\\w.-]*/[\\w.-]+)$", G_REGEX_MULTILINE | G_REGEX_RAW, 0, NULL);
  g_autoptr(GMatchInfo) match = NULL;

  return recipe != NULL && g_regex_match(line, recipe, 0, &match) ? g_match_info_fetch(match, 1)
                                                                  : NULL;
}

/* In YAML's double quotes, where any character may be escaped. */
static void
add_field(GString *card, const char *key, const char *text)
{
  if (text == NULL)
    return;
  g_string_append_printf(card, "%s: \"", key);
  for (const char *at = text; *at != '\0'; at = g_utf8_next_char(at)) {
    gunichar c = g_utf8_get_char(at);

    if (c == ' ' || (g_unichar_isgraph(c) && !g_unichar_isspace(c) && c != '"' && c != '\\'))
      g_string_append_unichar(card, c);
    else
      g_string_append_printf(card, "\\U%08X", c);
  }
  g_string_append(card, "\"\n");
}

/* Hugging Face takes only its own names for licences. */
static void
add_licence(GString *card, const char *licence)
{
  g_autofree char *name = g_strdelimit(g_ascii_strdown(licence, -1), " ", '-');

  add_field(
    card, "license",
    g_regex_match_simple("^(?:mit|apache-2\\.0|cc0-1\\.0|cc-by(?:-sa|-nd|-nc|-nc-sa|-nc-nd)?"
                         "-4\\.0|openrail(?:\\+\\+)?|creativeml-openrail-m)$",
                         name, 0, 0)
      ? name
      : "other");
}

/* @text stays text, on one line. */
static void
add_line(GString *card, const char *lead, const char *text)
{
  if (text == NULL)
    return;
  g_string_append(card, lead);
  for (; *text != '\0'; text++) {
    if (strchr("\\`*_[]<>&#|~$", *text) != NULL)
      g_string_append_c(card, '\\');
    g_string_append_c(card, g_ascii_iscntrl(*text) ? ' ' : *text);
  }
  g_string_append_c(card, '\n');
}

static void
add_facts(GString *card, const GraftLoraReport *report, const char *base)
{
  GraftLoraDetails details = graft_lora_details_read(report->metadata);

  g_string_append_c(card, '\n');
  add_line(card, "- Trigger words: ", details.trigger);
  add_line(card, "- Base model: ",
           base != NULL ? base : graft_json_get_string(report->metadata, "ss_sd_model_name"));
  add_line(card, "- Model family: ", report->family);
  add_line(card, "- Author: ", details.author);
  add_line(card, "- Licence: ", details.licence);
  g_string_append_printf(card, "- Format: %s, %s keys, %s\n- Rank: %d\n", report->type,
                         report->layout, report->precision, (int) report->rank);
  add_line(card, "- Resolution: ", graft_json_get_string(report->metadata, "modelspec.resolution"));
  add_line(card, "- Training steps: ", graft_json_get_string(report->metadata, "ss_steps"));
}

char *
graft_model_card(const GraftLoraReport *report, const char *base, const char *const *loras,
                 const char *cover)
{
  GraftLoraDetails details = graft_lora_details_read(report->metadata);
  GString *card = g_string_new("---\ntags:\n- lora\n");

  add_field(card, "base_model", base);
  add_field(card, "instance_prompt", details.trigger);
  if (details.licence != NULL)
    add_licence(card, details.licence);
  g_string_append(card, "---\n");
  add_line(card, "\n# ", details.title != NULL ? details.title : "LoRA");
  if (cover != NULL) {
    g_autofree char *name = g_path_get_basename(cover);
    g_autofree char *link = g_uri_escape_string(name, NULL, FALSE);

    g_string_append_printf(card, "\n![Cover image](%s)\n", link);
  }
  add_line(card, "\n", details.description);
  add_facts(card, report, base);
  for (; *loras != NULL; loras++) {
    g_autofree char *name = g_filename_display_basename(*loras);
    add_line(card, "- File: ", name);
  }
  return g_string_free(card, FALSE);
}
