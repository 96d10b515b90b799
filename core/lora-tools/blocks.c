#include "lora-tools/blocks.h"

#include "base/format.h"

#define PREFIXES                                                                               \
  "(?:lora_unet_|lora_transformer_|lycoris_|base_model\\.model\\.|(?:transformer(?:_2)?|unet|" \
  "diffusion_model)\\.)*+"

char *
graft_block_of(const char *name)
{
  static GRegex *regex;
  g_autoptr(GMatchInfo) match = NULL;

  if (g_once_init_enter(&regex))
    g_once_init_leave(&regex,
                      g_regex_new("^" PREFIXES
                                  "(?:(lora_te|text_encoder|text_conditioner)|(mid(?:dle)?_block)|"
                                  "(.*?(?:blocks|layers|refiner)(?:\\.[a-z_]+)?)[._](\\d+))",
                                  G_REGEX_RAW, 0, NULL));
  if (!g_regex_match(regex, name, 0, &match))
    return g_strdup(GRAFT_OTHER_BLOCK);

  g_auto(GStrv) groups = g_match_info_fetch_all(match);
  if (*groups[1] != '\0')
    return g_strdup("text_encoder");
  return *groups[2] != '\0' ? g_strdup(groups[2]) : g_strconcat(groups[3], ".", groups[4], NULL);
}

/* A pattern has * and ?, or ends in a range of numbers. */
static gboolean
matches(const char *pattern, const char *block)
{
  const char *range = strrchr(pattern, '.'), *number = strrchr(block, '.');

  if (range == NULL || number == NULL ||
      !g_regex_match_simple("^\\.\\d+-\\d+$", range, G_REGEX_RAW, 0))
    return g_pattern_match_simple(pattern, block);

  g_autofree char *wanted = g_strndup(pattern, range - pattern);
  g_autofree char *stem = g_strndup(block, number - block);
  guint64 index = g_ascii_strtoull(number + 1, NULL, 10);

  return g_pattern_match_simple(wanted, stem) && index >= g_ascii_strtoull(range + 1, NULL, 10) &&
         index <= g_ascii_strtoull(strchr(range, '-') + 1, NULL, 10);
}

static int
assign(GHashTable *strengths, GHashTable *blocks, const char *pattern, double strength)
{
  GHashTableIter iter;
  gpointer block;
  int count = 0;

  for (g_hash_table_iter_init(&iter, blocks); g_hash_table_iter_next(&iter, &block, NULL);) {
    if (matches(pattern, block)) {
      g_hash_table_insert(strengths, g_strdup(block), g_memdup2(&strength, sizeof strength));
      count++;
    }
  }
  return count;
}

GHashTable *
graft_blocks_parse(const char *text, GHashTable *blocks, GError **error)
{
  g_autoptr(GHashTable) strengths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
  g_auto(GStrv) items = g_strsplit(text != NULL ? text : "", ",", -1);

  assign(strengths, blocks, "*", 1);
  for (char **item = items; *item != NULL; item++) {
    g_auto(GStrv) sides = g_strsplit(*item, "=", 2);
    double strength = 0;

    if (g_strv_length(sides) != 2 || !graft_parse_double(g_strstrip(sides[1]), &strength)) {
      (void) graft_refuse_option(
        error, "blocks", _("“%s” in --blocks is not a block with its strength. Write NAME=0.5."),
        *item);
      return NULL;
    }
    if (assign(strengths, blocks, g_strstrip(sides[0]), strength) == 0) {
      (void) graft_refuse_option(
        error, "blocks", _("“%s” in --blocks matches no block. “graft-cli lora info” lists them."),
        sides[0]);
      return NULL;
    }
  }
  return g_steal_pointer(&strengths);
}
