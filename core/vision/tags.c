#include "vision/tags.h"

#include "base/array.h"
#include "base/format.h"
#include "io/csv.h"

enum { GENERAL = 0, CHARACTER = 4 }; /* the others, such as ratings, are left out */

#define LEAST_FOR_NAMES 0.85F /* a wrong name does more harm than another wrong tag */
#define MAX_TAGS 100

#define COLOURS                                                                            \
  "aqua|black|blonde|blue|brown|gr[ae]y|green|orange|pink|purple|red|silver|white|yellow|" \
  "multicolored|two-tone|gradient|streaked|colored|light \\w+|dark(-\\w+| \\w+)?"

/* The tags that say what the trigger word is to learn. */
static const char *const left_out[GRAFT_N_CAPTION_GOALS] = {
  [GRAFT_CAPTION_CHARACTER] =
    "^(" COLOURS ") (hair|eyes|skin|fur)$|^(very )?(short|medium|long|curly|wavy|straight|spiked) "
    "hair$|bangs$|(^| )(ears|ear fluff|horns?|tail|wings|pupils|breasts|mole)( |$)|^(ahoge|"
    "sidelocks|twintails|ponytail|bob cut|hair between eyes|heterochromia|freckles|fangs?|"
    "beard|mustache|facial hair|eyelashes|thick eyebrows|lips|nose|dark skin|dark-skinned \\w+)$",
  [GRAFT_CAPTION_STYLE] =
    "\\((medium|style)\\)$|^(monochrome|greyscale|sketch|lineart|realistic|photorealistic|3d|"
    "pixel art|traditional media|faux traditional media|flat color|limited palette|spot color|"
    "retro artstyle|anime coloring|halftone|oekaki|painterly|impressionism|film grain|chibi)$",
};

static void
tag_clear(gpointer tag)
{
  g_free(((GraftTag *) tag)->name);
}

static int
find_column(GStrv header, const char *name)
{
  for (int i = 0; header != NULL && header[i] != NULL; i++)
    if (g_str_equal(header[i], name))
      return i;
  return G_MAXINT;
}

/* Faces such as ^_^ and <o>_<o> keep their underscores. */
static char *
spell(const char *name)
{
  gboolean is_face =
    g_regex_match_simple("^(.|<.>|\\(.\\)|\\|\\|)_(.|<.>|\\(.\\)|\\|\\|)$", name, 0, 0);
  return g_strdelimit(g_strdup(name), is_face ? "\n" : "_\n", ' ');
}

GArray *
graft_tags_parse(const char *text, const char *path, GError **error)
{
  GraftCsv csv = {text, ',', 1};
  g_auto(GStrv) header = graft_csv_next(&csv);
  int name = find_column(header, "name"), category = find_column(header, "category");
  g_autoptr(GArray) tags = g_array_new(FALSE, FALSE, sizeof(GraftTag));

  g_array_set_clear_func(tags, tag_clear);
  while (csv.at[strspn(csv.at, "\n")] != '\0') {
    int line = csv.line;
    g_auto(GStrv) fields = graft_csv_next(&csv);

    if (fields == NULL || (int) g_strv_length(fields) <= MAX(name, category) ||
        graft_parse_count(fields[category]) < 0)
      return graft_refuse_null(
        error, _("Line %d of “%s” has no tag’s name and category. Download the tagger again."),
        line, path);
    g_array_append_vals(tags, &(GraftTag){spell(fields[name]), graft_parse_count(fields[category])},
                        1);
  }
  return g_steal_pointer(&tags);
}

/* Such as "red backpack", for a product that is a backpack. */
static gboolean
describes_class(const char *tag, const char *class_word)
{
  g_autofree char *ending = g_strconcat(" ", class_word, NULL);
  g_autofree char *pattern = g_strdup_printf("^(%s) ", COLOURS);

  return g_str_has_suffix(tag, ending) && g_regex_match_simple(pattern, tag, 0, 0);
}

static gboolean
is_wanted(const GraftTag *tag, float probability, const GraftCaptionSettings *settings)
{
  gboolean is_either = settings->goal == GRAFT_CAPTION_SUBJECT; /* so both lose their tags */
  GraftCaptionGoal goal = is_either ? GRAFT_CAPTION_CHARACTER : settings->goal;
  const char *pattern = left_out[goal], *word = settings->class_word;

  if (!(probability >= settings->threshold) || g_strcmp0(tag->name, word) == 0)
    return FALSE;
  if (tag->category == CHARACTER)
    return goal != GRAFT_CAPTION_CHARACTER && probability >= LEAST_FOR_NAMES;
  if ((is_either || goal == GRAFT_CAPTION_PRODUCT) && word != NULL &&
      describes_class(tag->name, word))
    return FALSE;
  return tag->category == GENERAL &&
         (pattern == NULL || !g_regex_match_simple(pattern, tag->name, 0, 0));
}

static int
likelier_first(const void *a, const void *b, gpointer probabilities)
{
  float first = ((const float *) probabilities)[*(const guint *) a],
        second = ((const float *) probabilities)[*(const guint *) b];

  return (first < second) - (first > second);
}

char *
graft_tags_choose(const GArray *tags, const float *probabilities,
                  const GraftCaptionSettings *settings)
{
  g_autoptr(GArray) chosen = g_array_new(FALSE, FALSE, sizeof(guint));
  GString *caption = g_string_new(settings->class_word);

  for (guint i = 0; i < tags->len; i++)
    if (is_wanted(&g_array_index(tags, GraftTag, i), probabilities[i], settings))
      g_array_append_val(chosen, i);
  g_array_sort_with_data(chosen, likelier_first, (gpointer) probabilities);
  g_array_set_size(chosen, MIN(chosen->len, MAX_TAGS));
  GRAFT_FOR_ELEMENTS (const guint, index, chosen)
    g_string_append_printf(caption, "%s%s", caption->len > 0 ? ", " : "",
                           g_array_index(tags, GraftTag, *index).name);
  return g_string_free(caption, FALSE);
}
