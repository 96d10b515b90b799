/* A robot's recorded episodes: what its cameras saw, its states and its actions. */
#pragma once

#include "dataset/collection.h"

#define GRAFT_MAX_CAMERAS 3

/* Of each side of a frame: the middle, unless the view is varied. */
#define GRAFT_VIEW_KEPT 0.95

extern const GraftDatasetFormat graft_lerobot_format;

/* Of one dimension, over all episodes. @q01 and @q99 are the 1st and 99th percentiles. */
typedef struct {
  float min, max, mean, std, q01, q99;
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
  GraftStatistics *statistics; /* [width]; of the offsets, where they are relative */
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
  GraftCameraVideo videos[GRAFT_MAX_CAMERAS];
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
  GPtrArray *episodes; /* GraftEpisode: those that are intact */
  GHashTable *videos;  /* by path */
} GraftRobot;

/* Each is NULL for other datasets, and for NULL. */
GraftRobot *graft_dataset_robot(const GraftDataset *dataset);
GraftRobot *graft_collection_robot(const GraftCollection *collection);

/* Its statistics and which parts are relative, as JSON. Equal texts mean equal normalisation. */
char *graft_robot_write_statistics(const GraftRobot *robot);

/* Takes those of @text in place of its own, unless their parts or @relative differ. */
gboolean graft_robot_read_statistics(GraftRobot *robot, const char *text, GraftToggle relative);

/* What each camera gets of @canvas. */
GraftSize graft_robot_view(const GraftRobot *robot, GraftSize canvas);

/* DreamZero's tag for robots with this canvas and these captions. */
const char *graft_robot_embodiment(const GraftRobot *robot);

/* Steps of an episode with one instruction, enough for a chunk. A crop of it is a window of whole
 * chunks: its start counts steps from @first, and it has a frame for every few steps. */
typedef struct {
  const GraftRobot *robot;
  const GraftEpisode *episode;
  int first, count;
} GraftSegment;

/* NULL for an item of another dataset. */
const GraftSegment *graft_image_file_segment(const GraftImageFile *image);

/* How many steps later than its first a window of @frames may start. */
int graft_segment_max_start(const GraftSegment *segment, int frames);

/* One camera's frame at @step of @episode, as graft_image_decode() shrinks it to @min_side. */
GraftImage *graft_episode_view(const GraftRobot *robot, const GraftEpisode *episode, int camera,
                               int step, int min_side, GError **error);

/* @states is [chunks, state_width] and @actions [chunks × chunk_actions, action_width]: relative
 * where they are to be, normalised to −1…1, and padded with zeros. */
void graft_segment_load_actions(const GraftSegment *segment, GraftCrop crop, float *states,
                                float *actions);

/* Such @actions, absolute and in the robot's units, as [chunks × chunk_actions, their own width].
 * With NULL for them, it gives what was recorded. */
void graft_segment_denormalise_actions(const GraftSegment *segment, GraftCrop crop,
                                       const float *actions, float *raw);
