/* A robot's recorded episodes: what its cameras saw, its states and its actions. */
#pragma once

#include "base/digest.h"
#include "base/limits.h"
#include "base/random.h"
#include "base/toggle.h"
#include "io/video/video.h"

#define GRAFT_MAX_CAMERAS 3

/* Of each side of a frame: the middle, unless the view is varied. */
#define GRAFT_VIEW_KEPT 0.95

/* DreamZero's, for looking at a dataset without a model. */
#define GRAFT_USUAL_ROBOT_SPEC ((GraftVideoSpec){4, 33, 10, 8, 24, 64, 32, 640, 352})

/* As the options have them. What is NULL is chosen automatically. */
typedef struct {
  const char *cameras, *states, *actions;
  GraftToggle relative;
} GraftRobotChoice;

/* Of one dimension, over all episodes. @low and @high are the 1st and 99th percentiles. */
typedef struct {
  float min, max, mean, deviation, low, high;
} GraftStatistics;

/* A column of the table, or a range of one. */
typedef struct {
  char *name;
  int first, count;  /* among the signals */
  gboolean relative; /* they are actions, and count from… */
  int partner;       /* …this part of the states. Otherwise it is the one they could, or −1. */
  char *column;
  int offset, column_width;
} GraftSignalPart;

typedef struct {
  int width;
  GStrv names;
  GraftSignalPart *parts;
  int n_parts;
  GraftStatistics *spreads; /* [width]; of the offsets, where they are relative */
} GraftSignals;

/* Where one camera's frames of an episode are. */
typedef struct {
  char *path;              /* NULL if they are in the episode's table */
  double offset;           /* the seconds of other episodes before them */
  const GraftVideo *video; /* which the robot owns */
} GraftCameraVideo;

typedef struct {
  int index, length;
  char *table;
  gint64 first_row;
  GraftCameraVideo footage[GRAFT_MAX_CAMERAS];
  float *states, *actions; /* [length, width], as recorded */
  double *times;           /* [length] */
  int *tasks;              /* [length]; −1 for none */
  GraftDigest digest;
} GraftEpisode;

typedef struct {
  char *version, *kind; /* of LeRobot's layout, and of the robot: "" if it is not said */
  double rate;          /* steps a second */
  gboolean has_splits;  /* such as "train" and "test", which count alike */
  GraftVideoSpec spec;
  GStrv cameras; /* top left, bottom left, top right; one alone fills the canvas */
  GraftSize view_sizes[GRAFT_MAX_CAMERAS]; /* as recorded */
  GraftSignals states, actions;
  GPtrArray *episodes; /* GraftEpisode: those that are sound */
  GHashTable *videos;  /* by path */
} GraftRobot;

void graft_robot_free(GraftRobot *robot);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftRobot, graft_robot_free)

/* Its spreads and which parts are relative, as JSON. Equal texts mean equal normalisation. */
char *graft_robot_write_statistics(const GraftRobot *robot);

/* Takes those of @text in place of its own, unless they are of other parts or go against @relative.
 */
gboolean graft_robot_recall_statistics(GraftRobot *robot, const char *text, GraftToggle relative);

/* What each camera gets of @canvas. */
GraftSize graft_robot_view(const GraftRobot *robot, GraftSize canvas);

/* DreamZero's tag for robots with this canvas and these captions. */
const char *graft_robot_embodiment(const GraftRobot *robot);

/* @task within @pattern, in place of "[task]". With NULL, within DreamZero's own words. */
char *graft_robot_caption(const GraftRobot *robot, const char *pattern, const char *task);

/* Steps of an episode with one instruction, enough for a chunk. A crop of it is a window of whole
 * chunks: its start counts steps from @first, and it has a frame for every few steps. */
typedef struct {
  const GraftRobot *robot;
  const GraftEpisode *episode;
  int first, count;
} GraftSegment;

/* The frames of its longest window that has at most @most. */
int graft_segment_frames(const GraftSegment *segment, int most);
/* How many steps later than its first a window of @frames may start. */
int graft_segment_spare(const GraftSegment *segment, int frames);

/* Writes the canvas as [frames, height, width, 3] in −1…1. Errors name their file. */
gboolean graft_segment_load(const GraftSegment *segment, GraftCrop crop, float *pixels,
                            GError **error);

/* One camera's frame at @step of @episode, as graft_image_decode() shrinks it to @enough. */
GraftImage *graft_episode_view(const GraftRobot *robot, const GraftEpisode *episode, int camera,
                               int step, int enough, GError **error);

/* @states is [chunks, state_width] and @actions [chunks × chunk_actions, action_width]: relative
 * where they are to be, normalised to −1…1, and padded with zeros. */
void graft_segment_motion(const GraftSegment *segment, GraftCrop crop, float *states,
                          float *actions);

/* Such @actions, absolute and in the robot's units, as [chunks × chunk_actions, their own width].
 * With NULL for them, it gives what was recorded. */
void graft_segment_restore(const GraftSegment *segment, GraftCrop crop, const float *actions,
                           float *raw);
