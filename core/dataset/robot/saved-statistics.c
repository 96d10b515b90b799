/* Statistics as text, so that a run keeps its own whatever becomes of the episodes. */
#include "dataset/robot/private.h"

/* The parts that two datasets must share for one's statistics to hold for the other. */
static json_t *
describe_layout(const GraftSignals *signals)
{
  json_t *parts = json_array();

  for (int p = 0; p < signals->n_parts; p++) {
    const GraftSignalPart *part = &signals->parts[p];

    json_array_append_new(parts, json_pack("{s:o, s:i, s:i, s:i}", "column",
                                           graft_json_string(part->column), "start", part->offset,
                                           "count", part->count, "partner", part->partner));
  }
  return parts;
}

static json_t *
describe_signals(const GraftSignals *signals)
{
  json_t *relative = json_array(), *statistics = json_array();

  for (int p = 0; p < signals->n_parts; p++)
    json_array_append_new(relative, json_boolean(signals->parts[p].relative));
  for (const GraftStatistics *s = signals->statistics; s < signals->statistics + signals->width;
       s++)
    json_array_append_new(statistics,
                          json_pack("[ffffff]", s->min, s->max, s->mean, s->std, s->q01, s->q99));
  return json_pack("{s:o, s:o, s:o}", "parts", describe_layout(signals), "relative", relative,
                   "spreads", statistics);
}

char *
graft_robot_write_statistics(const GraftRobot *robot)
{
  g_autoptr(json_t) both = json_pack("{s:o, s:o}", "state", describe_signals(&robot->states),
                                     "action", describe_signals(&robot->actions));
  return graft_json_to_text(both);
}

static gboolean
was_relative(const json_t *saved, int part)
{
  return json_is_true(json_array_get(json_object_get(saved, "relative"), part));
}

static gboolean
is_compatible(const json_t *saved, const GraftSignals *signals, GraftToggle relative)
{
  g_autoptr(json_t) layout = describe_layout(signals);
  gboolean same = json_equal(layout, json_object_get(saved, "parts")) &&
                  json_array_size(json_object_get(saved, "spreads")) == (gsize) signals->width;

  for (int p = 0; p < signals->n_parts; p++) {
    const GraftSignalPart *part = &signals->parts[p];
    gboolean is_open = relative == GRAFT_TOGGLE_AUTO && part->partner >= 0;

    same &= is_open || was_relative(saved, p) == part->relative;
  }
  return same;
}

static void
read_signals(const json_t *saved, GraftSignals *signals)
{
  for (int p = 0; p < signals->n_parts; p++)
    signals->parts[p].relative = was_relative(saved, p);
  for (int i = 0; i < signals->width; i++) {
    const json_t *stats = json_array_get(json_object_get(saved, "spreads"), i);
    float f[6];

    for (gsize k = 0; k < G_N_ELEMENTS(f); k++)
      f[k] = (float) json_number_value(json_array_get(stats, k));
    signals->statistics[i] = (GraftStatistics){f[0], f[1], f[2], f[3], f[4], f[5]};
  }
}

gboolean
graft_robot_read_statistics(GraftRobot *robot, const char *text, GraftToggle relative)
{
  g_autoptr(json_t) saved = graft_json_parse(text, "", NULL);
  const json_t *states = json_object_get(saved, "state"),
               *actions = json_object_get(saved, "action");

  if (!is_compatible(states, &robot->states, relative) ||
      !is_compatible(actions, &robot->actions, relative))
    return FALSE;
  read_signals(states, &robot->states);
  read_signals(actions, &robot->actions);
  return TRUE;
}
