/* The steps of reading a robot's dataset, which only scan.c puts together. */
#pragma once

#include "dataset/robot/lerobot.h"
#include "dataset/robot/robot.h"

/* Settles the cameras, and the parts of the states and actions. */
gboolean graft_robot_map(GraftRobot *robot, const GraftLerobot *meta, GraftColumnChoice choice,
                         GError **error);

/* Gives it every episode that the metadata lists, with no more than the places of their files. */
gboolean graft_robot_list_episodes(GraftRobot *robot, const GraftLerobot *meta, GError **error);
void graft_episode_free(GraftEpisode *episode);

/* The instructions, by GINT_TO_POINTER() of their number. */
GHashTable *graft_lerobot_read_tasks(const GraftLerobot *meta, GError **error);

/* Each of these moves the episodes that it cannot read to @dataset's skipped files. */
gboolean graft_robot_read_tables(GraftRobot *robot, const GraftLerobot *meta, GraftDataset *dataset,
                                 const GraftProgress *progress, GError **error);
gboolean graft_robot_open_videos(GraftRobot *robot, GraftDataset *dataset,
                                 const GraftProgress *progress, GError **error);

/* Decides which actions are relative, and computes the statistics. */
gboolean graft_robot_measure(GraftRobot *robot, GraftToggle relative, const GraftProgress *progress,
                             GError **error);

/* The dimension of the state that @dimension of the actions counts from, or −1. */
int graft_robot_anchor(const GraftRobot *robot, int dimension);

/* Changes the brightness, contrast, saturation and hue of @count pixels in −1…1. */
void graft_jitter_colours(float *pixels, gsize count, GraftRandom rng);

/* Hooks of the format. The first puts @task in place of "[task]" in @template, or without one in
 * DreamZero's own words. The second writes the canvas, and its errors name their file. */
char *graft_segment_caption(const GraftImageFile *image, const char *template, const char *task);
gboolean graft_segment_load(const GraftImageFile *image, GraftCrop crop, float *pixels,
                            GError **error);
int graft_segment_frames(const GraftImageFile *image, int max_frames);
