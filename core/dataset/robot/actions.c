/* The states, actions and words of a window. */
#include "dataset/robot/steps.h"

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
graft_robot_caption(const GraftRobot *robot, const char *pattern, const char *task)
{
  g_autofree char *lower = g_utf8_strdown(task, -1);
  const char *usual = robot->cameras[1] != NULL ? SEVERAL_VIEWS : ONE_VIEW;
  GString *caption = g_string_new(pattern != NULL ? pattern : usual);

  g_string_replace(caption, "[task]", pattern != NULL ? task : lower, 0);
  return g_string_free(caption, FALSE);
}

static int
count_chunks(const GraftStretch *stretch, int frames)
{
  return MAX(frames - 1, 0) / stretch->robot->form.chunk_frames;
}

/* The last frame shows what the last action has led to, so a window needs one more step. */
int
graft_stretch_frames(const GraftStretch *stretch, int most)
{
  const GraftClipForm *form = &stretch->robot->form;

  return 1 + form->chunk_frames *
               MIN(count_chunks(stretch, most), (stretch->count - 1) / form->chunk_actions);
}

int
graft_stretch_spare(const GraftStretch *stretch, int frames)
{
  return stretch->count - 1 - count_chunks(stretch, frames) * stretch->robot->form.chunk_actions;
}

/* What hardly ever moves has no range to be scaled by, and is only clipped. */
static float
normalise(float value, GraftSpread spread)
{
  float scaled =
    spread.high > spread.low ? 2 * (value - spread.low) / (spread.high - spread.low) - 1 : value;
  return CLAMP(scaled, -1, 1);
}

/* What action @index of the window counts from. */
static float
origin_of(const GraftStretch *stretch, GraftCrop crop, gint64 index, int dimension)
{
  const GraftRobot *robot = stretch->robot;
  int anchor = graft_robot_anchor(robot, dimension);
  gint64 step = stretch->first + crop.start + index - index % robot->form.chunk_actions;

  return anchor >= 0 ? stretch->episode->states[step * robot->states.width + anchor] : 0;
}

void
graft_stretch_motion(const GraftStretch *stretch, GraftCrop crop, float *states, float *actions)
{
  const GraftRobot *robot = stretch->robot;
  const GraftClipForm *form = &robot->form;
  gint64 chunks = count_chunks(stretch, crop.size.frames), first = stretch->first + crop.start;

  memset(states, 0, sizeof(float) * chunks * form->state_width);
  memset(actions, 0, sizeof(float) * chunks * form->chunk_actions * form->action_width);
  for (gint64 chunk = 0; chunk < chunks; chunk++) {
    const float *state =
      stretch->episode->states + (first + chunk * form->chunk_actions) * robot->states.width;

    for (int i = 0; i < robot->states.width; i++)
      states[chunk * form->state_width + i] = normalise(state[i], robot->states.spreads[i]);
  }
  for (gint64 step = 0; step < chunks * form->chunk_actions; step++) {
    const float *action = stretch->episode->actions + (first + step) * robot->actions.width;

    for (int i = 0; i < robot->actions.width; i++)
      actions[step * form->action_width + i] =
        normalise(action[i] - origin_of(stretch, crop, step, i), robot->actions.spreads[i]);
  }
}

void
graft_stretch_restore(const GraftStretch *stretch, GraftCrop crop, const float *actions, float *raw)
{
  const GraftRobot *robot = stretch->robot;
  gint64 steps = (gint64) count_chunks(stretch, crop.size.frames) * robot->form.chunk_actions;
  gint64 width = robot->actions.width;

  if (actions == NULL) {
    memcpy(raw, stretch->episode->actions + (stretch->first + crop.start) * width,
           sizeof(float) * steps * width);
    return;
  }
  for (gint64 step = 0; step < steps; step++) {
    for (int i = 0; i < width; i++) {
      GraftSpread spread = robot->actions.spreads[i];
      float share = (actions[step * robot->form.action_width + i] + 1) / 2;

      *raw++ = spread.low + share * (spread.high - spread.low) + origin_of(stretch, crop, step, i);
    }
  }
}
