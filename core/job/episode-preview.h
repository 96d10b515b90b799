/* What there is to choose from in a robot's dataset, and a frame from each camera that is used. */
#pragma once

#include "dataset/robot/lerobot.h"
#include "dataset/robot/robot.h"

typedef struct {
  GraftLerobot *source; /* NULL if it cannot be opened */
  GraftImage *views[GRAFT_MAX_CAMERAS];
} GraftEpisodePreview;

gpointer graft_episode_preview_load(const char *folder, const GraftDataset *dataset);
void graft_episode_preview_free(gpointer preview);
