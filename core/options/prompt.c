#include "options/prompt.h"

#include "base/format.h"
#include "base/limits.h"

#define MAX_STEPS 500
#define MAX_GUIDANCE 100

/* The next “--w” or the like that is a word of its own, from @at on in @line; or the line's end. */
static const char *
find_flag(const char *line, const char *at)
{
  for (; *at != '\0'; at++)
    if ((at == line || g_ascii_isspace(at[-1])) && at[0] == '-' && at[1] == '-' && at[2] != '\0' &&
        strchr("whdsln", at[2]) != NULL && (at[3] == '\0' || g_ascii_isspace(at[3])))
      break;
  return at;
}

static gboolean
set_count(int *count, const char *value, int least, int most)
{
  *count = graft_parse_count(value);
  return *count >= least && *count <= most;
}

static gboolean
set_flag(GraftPrompt *prompt, char flag, const char *value, GError **error)
{
  switch (flag) {
  case 'w':
  case 'h':
    return set_count(flag == 'w' ? &prompt->width : &prompt->height, value, GRAFT_MIN_RESOLUTION,
                     GRAFT_MAX_RESOLUTION) ||
           graft_refuse(error,
                        _("A prompt’s width and height are whole numbers from %d to %d, not “%s”."),
                        GRAFT_MIN_RESOLUTION, GRAFT_MAX_RESOLUTION, value);
  case 's':
    return set_count(&prompt->steps, value, 1, MAX_STEPS) ||
           graft_refuse(error, _("A prompt’s steps are a whole number from 1 to %d, not “%s”."),
                        MAX_STEPS, value);
  case 'd':
    prompt->has_seed = TRUE;
    return g_ascii_string_to_unsigned(value, 10, 0, G_MAXUINT64, &prompt->seed, NULL) ||
           graft_refuse(error, _("A seed is a whole number from 0 up, not “%s”."), value);
  case 'l':
    return (graft_parse_double(value, &prompt->guidance) && prompt->guidance >= 0 &&
            prompt->guidance <= MAX_GUIDANCE) ||
           graft_refuse(error, _("A prompt’s CFG scale is a number from 0 to %d, not “%s”."),
                        MAX_GUIDANCE, value);
  default:
    g_free(prompt->negative);
    prompt->negative = g_strdup(value);
    return TRUE;
  }
}

GraftPrompt *
graft_prompt_parse(const char *line, GError **error)
{
  g_autoptr(GraftPrompt) prompt = g_new0(GraftPrompt, 1);
  const char *flag = find_flag(line, line);

  prompt->text = g_strndup(line, flag - line);
  prompt->guidance = GRAFT_AUTO;
  if (*flag != '\0')
    g_strchomp(prompt->text);
  for (const char *next = NULL; *flag != '\0'; flag = next) {
    next = find_flag(line, flag + 3);

    g_autofree char *value = g_strndup(flag + 3, next - flag - 3);
    if (!set_flag(prompt, flag[2], g_strstrip(value), error))
      return NULL;
  }
  return g_steal_pointer(&prompt);
}

void
graft_prompt_free(GraftPrompt *prompt)
{
  g_free(prompt->text);
  g_free(prompt->negative);
  g_free(prompt);
}

char *
graft_prompt_format(const GraftPrompt *prompt)
{
  GString *line = g_string_new(prompt->text);

  if (prompt->width > 0)
    g_string_append_printf(line, " --w %d", prompt->width);
  if (prompt->height > 0)
    g_string_append_printf(line, " --h %d", prompt->height);
  if (prompt->has_seed)
    g_string_append_printf(line, " --d %" G_GUINT64_FORMAT, prompt->seed);
  if (prompt->steps > 0)
    g_string_append_printf(line, " --s %d", prompt->steps);
  if (prompt->guidance != GRAFT_AUTO)
    g_string_append_printf(line, " --l %s", graft_format_double(prompt->guidance).text);
  if (prompt->negative != NULL)
    g_string_append_printf(line, " --n %s", prompt->negative);
  return g_string_free(line, FALSE);
}

void
graft_prompt_fill(GraftPrompt *prompt, const GraftPrompt *defaults)
{
  prompt->width = prompt->width > 0 ? prompt->width : defaults->width;
  prompt->height = prompt->height > 0 ? prompt->height : defaults->height;
  prompt->steps = prompt->steps > 0 ? prompt->steps : defaults->steps;
  prompt->guidance = prompt->guidance != GRAFT_AUTO ? prompt->guidance : defaults->guidance;
  prompt->seed = prompt->has_seed ? prompt->seed : defaults->seed;
  prompt->has_seed |= defaults->has_seed;
  if (prompt->negative == NULL)
    prompt->negative = g_strdup(defaults->negative);
}
