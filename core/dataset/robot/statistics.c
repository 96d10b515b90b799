/* The statistics of every dimension, by which it is normalised. */
#include "dataset/robot/private.h"

#include <math.h>

#define TAIL 0.01

/* The lowest values of many, without holding the rest. */
typedef struct {
  GArray *kept;
  guint wanted;
  float limit; /* no value from this on is among them */
} Tail;

typedef struct {
  Tail below, above; /* the second holds negatives */
  double count, mean, squares;
} Accumulator;

static int
compare_values(const void *a, const void *b)
{
  float first = *(const float *) a, second = *(const float *) b;
  return (first > second) - (first < second);
}

static void
tail_trim(Tail *tail)
{
  g_array_sort(tail->kept, compare_values);
  if (tail->kept->len >= tail->wanted) {
    g_array_set_size(tail->kept, tail->wanted);
    tail->limit = g_array_index(tail->kept, float, tail->wanted - 1);
  }
}

static void
tail_add(Tail *tail, float value)
{
  if (value < tail->limit && g_array_append_val(tail->kept, value)->len >= 2 * tail->wanted)
    tail_trim(tail);
}

/* The least value, and the percentile between its two neighbours, as NumPy places it. */
static void
tail_finish(Tail *tail, double count, float sign, float *extreme, float *percentile)
{
  double place = TAIL * (count - 1), part = place - floor(place);

  tail_trim(tail);

  const float *values = (const float *) tail->kept->data;
  guint index = (guint) place;
  *extreme = sign * values[0];
  *percentile =
    sign * (float) (values[index] +
                    part * ((double) values[MIN(index + 1, tail->kept->len - 1)] - values[index]));
  g_array_unref(tail->kept);
}

static void
accumulate(Accumulator *total, float value)
{
  double before = value - total->mean;

  total->mean += before / ++total->count;
  total->squares += before * (value - total->mean);
  tail_add(&total->below, value);
  tail_add(&total->above, -value);
}

/* With an @anchor, it is of every chunk that could be cut, each less its first state. */
static GraftStatistics
measure(const GraftRobot *robot, gboolean of_actions, int dimension, int anchor)
{
  gsize width = of_actions ? robot->actions.width : robot->states.width;
  int span = anchor >= 0 ? robot->spec.chunk_actions : 1, tail = anchor >= 0 ? span : 0;
  double count = 0;
  GraftStatistics stats;

  for (guint e = 0; e < robot->episodes->len; e++)
    count += (double) MAX(((GraftEpisode *) robot->episodes->pdata[e])->length - tail, 0) * span;

  guint wanted = (guint) (TAIL * count) + 2;
  Accumulator total = {{g_array_new(FALSE, FALSE, sizeof(float)), wanted, INFINITY},
                       {g_array_new(FALSE, FALSE, sizeof(float)), wanted, INFINITY},
                       .count = 0};

  for (guint e = 0; e < robot->episodes->len; e++) {
    const GraftEpisode *episode = robot->episodes->pdata[e];
    const float *values = of_actions ? episode->actions : episode->states;

    for (gint64 step = 0; step < episode->length - tail; step++) {
      float origin = anchor >= 0 ? episode->states[step * robot->states.width + anchor] : 0;

      for (int i = 0; i < span; i++)
        accumulate(&total, values[(step + i) * width + dimension] - origin);
    }
  }
  stats.mean = (float) total.mean;
  stats.std = (float) sqrt(total.squares / count);
  tail_finish(&total.below, count, 1, &stats.min, &stats.q01);
  tail_finish(&total.above, count, -1, &stats.max, &stats.q99);
  return stats;
}

/* Targets for positions lie nearer to the state than to their own mean. Speeds, differences and
 * values in other units do not. It needs the statistics of the absolute actions. */
static gboolean
follows_state(const GraftRobot *robot, const GraftSignalPart *part)
{
  gint64 action_width = robot->actions.width, state_width = robot->states.width;
  int votes = 0;

  for (int i = 0; i < part->count; i++) {
    int own = part->first + i, other = robot->states.parts[part->partner].first + i;
    double deviation = robot->actions.statistics[own].std, excess = 0;

    for (guint e = 0; e < robot->episodes->len; e++) {
      const GraftEpisode *episode = robot->episodes->pdata[e];

      for (gint64 step = 0; step < episode->length; step++)
        excess += pow(episode->actions[step * action_width + own] -
                        episode->states[step * state_width + other],
                      2) -
                  deviation * deviation;
    }
    if (deviation > 0)
      votes += excess < 0 ? 1 : -1;
  }
  return votes > 0;
}

int
graft_robot_anchor(const GraftRobot *robot, int dimension)
{
  const GraftSignalPart *part = robot->actions.parts;

  while (dimension >= part->first + part->count)
    part++;
  return part->relative ? robot->states.parts[part->partner].first + dimension - part->first : -1;
}

static gboolean
measure_all(GraftRobot *robot, gboolean of_actions, gboolean only_relative,
            const GraftProgress *progress, GError **error)
{
  GraftSignals *signals = of_actions ? &robot->actions : &robot->states;

  for (int i = 0; i < signals->width; i++) {
    int anchor = of_actions ? graft_robot_anchor(robot, i) : -1;

    if (g_cancellable_set_error_if_cancelled(graft_progress_cancellable(progress), error))
      return FALSE;
    if (anchor >= 0 || !only_relative)
      signals->statistics[i] = measure(robot, of_actions, i, anchor);
  }
  return TRUE;
}

gboolean
graft_robot_measure(GraftRobot *robot, GraftToggle relative, const GraftProgress *progress,
                    GError **error)
{
  gboolean any = FALSE;

  if (!measure_all(robot, FALSE, FALSE, progress, error) ||
      !measure_all(robot, TRUE, FALSE, progress, error))
    return FALSE;
  for (int p = 0; p < robot->actions.n_parts; p++) {
    GraftSignalPart *part = &robot->actions.parts[p];

    part->relative = part->partner >= 0 && relative != GRAFT_TOGGLE_OFF &&
                     (relative == GRAFT_TOGGLE_ON || follows_state(robot, part));
    any |= part->relative;
  }
  if (relative == GRAFT_TOGGLE_ON && !any)
    return graft_refuse_option(
      error, "relative-actions",
      _("--relative-actions is on, but no part of the state is as wide as its "
        "part of the actions. Pair them with ranges in --state-columns and "
        "--action-columns, such as “action[0:6], action[6:]”."));
  return measure_all(robot, TRUE, TRUE, progress, error);
}
