/* graft-cli cache. Its flags are about the computer, and so are not in the option table. */
#include "cli.h"

#include "dataset/cache-space.h"

#include <stdio.h>

static gboolean
read_flags(char **words, gboolean *clear, const char **limit, GError **error)
{
  for (; *words != NULL; words++) {
    if (g_str_equal(*words, "--clear"))
      *clear = TRUE;
    else if (g_str_has_prefix(*words, "--limit="))
      *limit = *words + strlen("--limit=");
    else if (g_str_equal(*words, "--limit"))
      *limit = words[1] != NULL ? *++words : "";
    else if (!g_str_equal(*words, "--json"))
      return graft_refuse(error, _("“cache” does not take “%s”. It takes --clear and --limit."),
                          *words);
  }
  return TRUE;
}

static void
print_use(gboolean json, double limit, gboolean cleared)
{
  g_autofree char *folder = graft_cache_home();
  GraftCacheUse use = graft_cache_measure();
  guint64 limit_bytes = (guint64) (limit * (1 << 30));

  if (json) {
    print_json(json_pack("{s:o, s:I, s:I, s:I, s:I}", "folder", graft_json_string(folder),
                         "encoded_bytes", (json_int_t) use.encoded, "entries",
                         (json_int_t) use.entries, "limit_bytes", (json_int_t) limit_bytes,
                         "weights_bytes", (json_int_t) use.weights));
    return;
  }
  puts(folder);
  print_size("  ", _("Latents and embeddings"), use.encoded);
  print_size("    ", _("Limit"), limit_bytes);
  print_size("  ", _("Converted weights"), use.weights);
  if (use.encoded > limit_bytes || (cleared && use.encoded + use.weights > 0))
    puts(_("What a run is using stays until that run ends."));
}

gboolean
manage_cache(const Arguments *arguments, GError **error)
{
  g_autoptr(GError) unreadable = NULL;
  gboolean clear = FALSE;
  const char *text = NULL;

  if (!read_flags(arguments->words, &clear, &text, error))
    return FALSE;
  if (text != NULL && !graft_cache_set_limit(text, error)) {
    g_prefix_error(error, "--limit: ");
    return FALSE;
  }
  if (text != NULL)
    graft_cache_trim();
  if (clear && !graft_cache_clear(error))
    return FALSE;

  double limit = graft_cache_limit(&unreadable);
  if (unreadable != NULL)
    return graft_refuse(error, "%s", unreadable->message);
  print_use(arguments->json, limit, clear);
  return TRUE;
}
