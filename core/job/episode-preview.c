#include "job/episode-preview.h"

#define VIEW_SIDE 240

gpointer
graft_episode_preview_load(const char *folder, const GraftDataset *dataset)
{
  GraftEpisodePreview *preview = g_new0(GraftEpisodePreview, 1);
  const GraftRobot *robot = graft_dataset_robot(dataset);
  const GraftSegment *first = robot != NULL && dataset->images->len > 0
                                ? graft_image_file_segment(dataset->images->pdata[0])
                                : NULL;

  preview->source = graft_lerobot_open(folder, NULL);
  for (int c = 0; first != NULL && robot->cameras[c] != NULL; c++)
    preview->views[c] = graft_episode_view(robot, first->episode, c,
                                           first->first + first->count / 2, VIEW_SIDE, NULL);
  return preview;
}

void
graft_episode_preview_free(gpointer data)
{
  GraftEpisodePreview *preview = data;

  g_clear_pointer(&preview->source, graft_lerobot_free);
  for (int c = 0; c < GRAFT_MAX_CAMERAS; c++)
    g_clear_pointer(&preview->views[c], graft_image_unref);
  g_free(preview);
}
