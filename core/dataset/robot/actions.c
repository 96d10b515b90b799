/* The states, actions and caption of a window. */
#include "dataset/robot/private.h"

/* The model was trained with these words, and is served with them. */
#define ONE_VIEW "A single view video shows that a human [task]"
#define SEVERAL_VIEWS                                                                              \
  "A multi-view video shows that a robot [task] The video is split into four views: The top-left " \
  "view shows the top camera, the top-right view shows the right camera, the bottom-left view "    \
  "shows the left camera, and the bottom-right view is a black screen. The robot [task]"

const char *
graft_robot_embodiment(const GraftRobot *robot)
{
  return robot->cameras[1] != NULL ? "yam" : "gr1_unified";
}

char *
graft_segment_caption(const GraftImageFile *image, const char *template, const char *task)
{
  const GraftRobot *robot = graft_image_file_segment(image)->robot;
  g_autofree char *lower = g_utf8_strdown(task, -1);
  const char *fallback = robot->cameras[1] != NULL ? SEVERAL_VIEWS : ONE_VIEW;
  GString *caption = g_string_new(template != NULL ? template : fallback);

  g_string_replace(caption, "[task]", template != NULL ? task : lower, 0);
  return g_string_free(caption, FALSE);
}

static int
count_chunks(const GraftSegment *segment, int frames)
{
  return MAX(frames - 1, 0) / segment->robot->spec.chunk_frames;
}

/* The last frame shows what the last action has led to, so a window needs one more step. */
int
graft_segment_frames(const GraftImageFile *image, int most)
{
  const GraftSegment *segment = image->data;
  const GraftVideoSpec *spec = &segment->robot->spec;

  return 1 + spec->chunk_frames *
               MIN(count_chunks(segment, most), (segment->count - 1) / spec->chunk_actions);
}

int
graft_segment_max_start(const GraftSegment *segment, int frames)
{
  return segment->count - 1 - count_chunks(segment, frames) * segment->robot->spec.chunk_actions;
}

/* What hardly ever moves has no range to be scaled by, and is only clipped. */
static float
normalise(float value, GraftStatistics stats)
{
  float scaled =
    stats.q99 > stats.q01 ? 2 * (value - stats.q01) / (stats.q99 - stats.q01) - 1 : value;
  return CLAMP(scaled, -1, 1);
}

/* What action @index of the window counts from. */
static float
origin_of(const GraftSegment *segment, GraftCrop crop, gint64 index, int dimension)
{
  const GraftRobot *robot = segment->robot;
  int anchor = graft_robot_anchor(robot, dimension);
  gint64 step = segment->first + crop.start + index - index % robot->spec.chunk_actions;

  return anchor >= 0 ? segment->episode->states[step * robot->states.width + anchor] : 0;
}

void
graft_segment_load_actions(const GraftSegment *segment, GraftCrop crop, float *states,
                           float *actions)
{
  const GraftRobot *robot = segment->robot;
  const GraftVideoSpec *spec = &robot->spec;
  gint64 chunks = count_chunks(segment, crop.size.frames), first = segment->first + crop.start;

  memset(states, 0, sizeof(float) * chunks * spec->state_width);
  memset(actions, 0, sizeof(float) * chunks * spec->chunk_actions * spec->action_width);
  for (gint64 chunk = 0; chunk < chunks; chunk++) {
    const float *state =
      segment->episode->states + (first + chunk * spec->chunk_actions) * robot->states.width;

    for (int i = 0; i < robot->states.width; i++)
      states[chunk * spec->state_width + i] = normalise(state[i], robot->states.statistics[i]);
  }
  for (gint64 step = 0; step < chunks * spec->chunk_actions; step++) {
    const float *action = segment->episode->actions + (first + step) * robot->actions.width;

    for (int i = 0; i < robot->actions.width; i++)
      actions[step * spec->action_width + i] =
        normalise(action[i] - origin_of(segment, crop, step, i), robot->actions.statistics[i]);
  }
}

void
graft_segment_denormalise_actions(const GraftSegment *segment, GraftCrop crop, const float *actions,
                                  float *raw)
{
  const GraftRobot *robot = segment->robot;
  gint64 steps = (gint64) count_chunks(segment, crop.size.frames) * robot->spec.chunk_actions;
  gint64 width = robot->actions.width;

  if (actions == NULL) {
    memcpy(raw, segment->episode->actions + (segment->first + crop.start) * width,
           sizeof(float) * steps * width);
    return;
  }
  for (gint64 step = 0; step < steps; step++) {
    for (int i = 0; i < width; i++) {
      GraftStatistics stats = robot->actions.statistics[i];
      float share = (actions[step * robot->spec.action_width + i] + 1) / 2;

      *raw++ = stats.q01 + share * (stats.q99 - stats.q01) + origin_of(segment, crop, step, i);
    }
  }
}
