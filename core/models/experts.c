#include "models/experts.h"

/* As in "t2v_high_noise", "A14B-LOW_fp8", "t2vHighV20" and "highnoise", but not in "flowers". */
#define WORD                                                                             \
  "(?:(?<![A-Za-z])(?:high|low)|(?<![A-Z])(?:High|Low|HIGH|LOW))(?=(?i:noise)|[^a-z]|$)" \
  "(?![ _-]?(?i:vram|res|quality))"

const char *const graft_expert_names[GRAFT_MAX_EXPERTS] = {"high_noise", "low_noise"};

GraftOverrides
graft_model_expert_overrides(const GraftModel *model, int expert)
{
  GraftOverrides own = model->overrides;

  if (own.max_timestep <= 0)
    own.max_timestep = GRAFT_N_TIMESTEPS;
  if (expert == GRAFT_LOW_NOISE)
    own.max_timestep = MIN(own.max_timestep, model->boundary);
  else
    own.min_timestep = MAX(own.min_timestep, model->boundary);
  return own;
}

gboolean
graft_model_trains_expert(const GraftModel *model, int expert)
{
  GraftOverrides own = graft_model_expert_overrides(model, expert);
  return own.min_timestep < own.max_timestep &&
         (model->stand_in == NULL || model->stand_in != graft_model_expert(model, expert));
}

gboolean
graft_model_trains_both_experts(const GraftModel *model)
{
  return graft_model_trains_expert(model, GRAFT_HIGH_NOISE) &&
         graft_model_trains_expert(model, GRAFT_LOW_NOISE);
}

int
graft_model_first_trained_expert(const GraftModel *model)
{
  return graft_model_trains_expert(model, GRAFT_LOW_NOISE) &&
             !graft_model_trains_expert(model, GRAFT_HIGH_NOISE)
           ? GRAFT_LOW_NOISE
           : GRAFT_HIGH_NOISE;
}

const GraftNetwork *
graft_model_untrained_expert(const GraftModel *model)
{
  return graft_model_count_experts(model) > 1 && !graft_model_trains_both_experts(model)
           ? graft_model_expert(model, !graft_model_first_trained_expert(model))
           : NULL;
}

void
graft_model_evict_denoisers(const GraftModel *model)
{
  for (int expert = 0; expert < graft_model_count_experts(model); expert++)
    graft_network_evict(graft_model_expert(model, expert));
}

/* Keeps the word's case. */
static gboolean
append_opposite(const GMatchInfo *match, GString *result, gpointer expert)
{
  g_autofree char *word = g_match_info_fetch(match, 0);
  gboolean is_low = g_ascii_tolower(word[0]) == 'l';

  for (const char *at = is_low ? "high" : "low", *first = at; *at != '\0'; at++)
    g_string_append_c(result, g_ascii_isupper(word[at > first]) ? g_ascii_toupper(*at) : *at);
  *(int *) expert = is_low ? GRAFT_LOW_NOISE : GRAFT_HIGH_NOISE;
  return FALSE;
}

static char *
swap_words(const char *pattern, const char *path, int *expert)
{
  g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
  return g_regex_replace_eval(regex, path, -1, 0, 0, append_opposite, expert, NULL);
}

/* The word before "noise" counts, or else the name's last. Some publishers also give each expert a
 * folder. */
char *
graft_expert_partner_path(const char *path, int *expert)
{
  g_autofree char *beside = swap_words(WORD "(?=[ _-]?(?i:noise)[^/]*$)", path, expert);

  if (g_str_equal(beside, path)) {
    g_free(beside);
    beside = swap_words(WORD "(?=[^/]*$)(?!.*" WORD ")", path, expert);
  }
  if (g_str_equal(beside, path))
    return NULL;

  g_autofree char *apart = swap_words(WORD "(?=[^/]*/[^/]*$)", beside, &(int){0});
  return !g_file_test(beside, G_FILE_TEST_EXISTS) && g_file_test(apart, G_FILE_TEST_EXISTS)
           ? g_steal_pointer(&apart)
           : g_steal_pointer(&beside);
}
