/* A robot's dataset as training sees it: an image for each stretch of an episode. */
#include "dataset/listing.h"
#include "dataset/robot/steps.h"
#include "io/video/ffmpeg.h"

#include <math.h>

static void
signals_clear(GraftSignals *signals)
{
  for (int p = 0; p < signals->n_parts; p++) {
    g_free(signals->parts[p].name);
    g_free(signals->parts[p].column);
  }
  g_free(signals->parts);
  g_strfreev(signals->names);
  g_free(signals->spreads);
}

void
graft_robot_free(GraftRobot *robot)
{
  g_free(robot->version);
  g_free(robot->kind);
  g_strfreev(robot->cameras);
  signals_clear(&robot->states);
  signals_clear(&robot->actions);
  g_ptr_array_unref(robot->episodes);
  g_hash_table_unref(robot->videos);
  g_free(robot);
}

static GraftRobot *
robot_new(const GraftLerobot *source, GraftVideoSpec spec)
{
  const char *kind = graft_json_get_string(source->info, "robot_type");
  GraftRobot robot = {
    g_strdup(source->version),
    g_strdup(kind != NULL ? kind : ""),
    source->rate,
    json_object_size(json_object_get(source->info, "splits")) > 1,
    spec,
    .episodes = g_ptr_array_new_with_free_func((GDestroyNotify) graft_episode_free),
    .videos =
      g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify) graft_video_unref),
  };

  return g_memdup2(&robot, sizeof robot);
}

/* It repeats so often that an epoch shows about every step once. */
static void
add_segment(GraftDataset *dataset, const char *folder, GraftSegment segment, const char *task)
{
  const GraftVideoSpec *spec = &segment.robot->spec;
  g_autofree char *name =
    g_strdup_printf(segment.count < segment.episode->length ? "episode-%06d@%d" : "episode-%06d",
                    segment.episode->index, segment.first);
  g_autofree char *path = g_build_filename(folder, name, NULL);

  if (segment.count <= spec->chunk_actions) {
    g_autofree char *reason =
      g_strdup_printf(_("It has %d steps with one instruction, and a chunk takes %d"),
                      segment.count, spec->chunk_actions + 1);

    graft_dataset_skip(dataset, path, reason, FALSE);
    return;
  }

  GraftImageFile *image = graft_image_file_new(path);
  double window =
    segment.count - graft_segment_spare(&segment, graft_segment_frames(&segment, spec->frames));

  image->own_caption = g_strdup(task != NULL ? task : "");
  image->size = (GraftSize){spec->canvas_width, spec->canvas_height, 0};
  image->digest = segment.episode->digest;
  image->repeats = (int) MIN(lround(segment.count / window), GRAFT_MAX_REPEATS);
  image->segment = g_memdup2(&segment, sizeof segment);
  g_ptr_array_add(dataset->images, image);
}

static void
add_segments(GraftDataset *dataset, const char *folder, const GraftEpisode *episode,
             GHashTable *tasks)
{
  for (int first = 0, end = 0; first < episode->length; first = end) {
    const char *task = g_hash_table_lookup(tasks, GINT_TO_POINTER(episode->tasks[first]));

    while (end < episode->length && episode->tasks[end] == episode->tasks[first])
      end++;
    if (task == NULL && episode->tasks[first] >= 0) {
      g_autofree char *reason =
        g_strdup_printf(_("Episode %d has task %d, which the list of tasks lacks"), episode->index,
                        episode->tasks[first]);

      graft_dataset_skip(dataset, episode->table, reason, TRUE);
    } else {
      add_segment(dataset, folder, (GraftSegment){dataset->robot, episode, first, end - first},
                  task);
    }
  }
}

static gboolean
check_ffmpeg(const GraftRobot *robot, const GraftLerobot *source, GError **error)
{
  for (char **camera = robot->cameras; *camera != NULL; camera++)
    if (graft_lerobot_find(source, *camera)->kind == GRAFT_FEATURE_VIDEO)
      return graft_ffmpeg_check(error);
  return TRUE;
}

gboolean
graft_dataset_add_robot(GraftDataset *dataset, GraftFolders folders, const GraftProgress *progress,
                        GError **error)
{
  g_autoptr(GraftLerobot) source = graft_lerobot_open(folders.images, error);
  g_autoptr(GHashTable) tasks = source != NULL ? graft_lerobot_read_tasks(source, error) : NULL;

  if (tasks == NULL)
    return FALSE;

  GraftRobot *robot = dataset->robot = robot_new(source, folders.spec);
  if (!graft_robot_map(robot, source, folders.choice, error) ||
      !check_ffmpeg(robot, source, error) || !graft_robot_list_episodes(robot, source, error) ||
      !graft_robot_read_tables(robot, source, dataset, progress, error) ||
      !graft_robot_open_footage(robot, dataset, progress, error))
    return FALSE;
  for (guint i = 0; i < robot->episodes->len; i++)
    add_segments(dataset, folders.images, robot->episodes->pdata[i], tasks);
  return dataset->images->len == 0 ||
         graft_robot_measure(robot, folders.choice.relative, progress, error);
}
