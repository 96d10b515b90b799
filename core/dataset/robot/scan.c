/* A robot's dataset as training sees it: an item for each segment of an episode. */
#include "dataset/robot/private.h"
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
  g_free(signals->statistics);
}

static void
robot_free(gpointer data)
{
  GraftRobot *robot = data;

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
robot_new(const GraftLerobot *meta, GraftVideoSpec spec)
{
  const char *kind = graft_json_get_string(meta->info, "robot_type");
  GraftRobot robot = {
    g_strdup(meta->version),
    g_strdup(kind != NULL ? kind : ""),
    meta->rate,
    json_object_size(json_object_get(meta->info, "splits")) > 1,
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

  image->own_caption = g_strdup(task != NULL ? task : "");
  image->size = (GraftSize){spec->canvas_width, spec->canvas_height, 0};
  image->digest = segment.episode->digest;
  image->format = &graft_lerobot_format;
  image->data = g_memdup2(&segment, sizeof segment);

  double window =
    segment.count - graft_segment_max_start(&segment, graft_segment_frames(image, spec->frames));
  image->repeats = (int) MIN(lround(segment.count / window), GRAFT_MAX_REPEATS);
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
      add_segment(dataset, folder, (GraftSegment){dataset->data, episode, first, end - first},
                  task);
    }
  }
}

static gboolean
check_ffmpeg(const GraftRobot *robot, const GraftLerobot *meta, GError **error)
{
  for (char **camera = robot->cameras; *camera != NULL; camera++)
    if (graft_lerobot_find(meta, *camera)->kind == GRAFT_FEATURE_VIDEO)
      return graft_ffmpeg_check(error);
  return TRUE;
}

static gboolean
is_needed_by(GraftVideoSpec spec)
{
  return spec.chunk_actions > 0;
}

static gboolean
scan(GraftDataset *dataset, GraftFolders folders, const GraftProgress *progress, GError **error)
{
  if (!is_needed_by(folders.spec)) {
    graft_dataset_skip(dataset, folders.images,
                       _("It is a robot’s dataset, which only a model that learns actions can use"),
                       FALSE)
      ->is_video = TRUE;
    return TRUE;
  }
  if (!graft_is_lerobot_folder(folders.images))
    return graft_refuse_option(
      error, "images",
      _("“%s” is not a LeRobot dataset, which this model needs. Set --images "
        "to the folder that holds “meta” and “data”."),
      folders.images);

  g_autoptr(GraftLerobot) meta = graft_lerobot_open(folders.images, error);
  g_autoptr(GHashTable) tasks = meta != NULL ? graft_lerobot_read_tasks(meta, error) : NULL;

  if (tasks == NULL)
    return FALSE;

  GraftRobot *robot = dataset->data = robot_new(meta, folders.spec);
  dataset->format = &graft_lerobot_format;
  if (!graft_robot_map(robot, meta, folders.choice, error) || !check_ffmpeg(robot, meta, error) ||
      !graft_robot_list_episodes(robot, meta, error) ||
      !graft_robot_read_tables(robot, meta, dataset, progress, error) ||
      !graft_robot_open_videos(robot, dataset, progress, error))
    return FALSE;
  for (guint i = 0; i < robot->episodes->len; i++)
    add_segments(dataset, folders.images, robot->episodes->pdata[i], tasks);
  return dataset->images->len == 0 ||
         graft_robot_measure(robot, folders.choice.relative, progress, error);
}

static gboolean
refuse_empty(const GraftDataset *dataset, const char *folder, GError **error)
{
  const GraftSkipped *first = dataset->skipped->len > 0 ? dataset->skipped->pdata[0] : NULL;

  if (dataset->format == NULL)
    return graft_refuse_option(
      error, "images",
      _("“%s” is a robot’s dataset. Choose a model that learns actions, or "
        "set --images to a folder within it."),
      folder);
  if (first == NULL)
    return graft_refuse(error, _("“%s” has no episodes. Record some, or choose another dataset."),
                        folder);
  return graft_refuse(
    error, _("No episode in “%s” can be used. Repair or replace them, starting with “%s”: %s"),
    folder, first->path, first->reason);
}

static gboolean
scans_alike(GraftFolders a, GraftFolders b)
{
  return a.spec.frames == b.spec.frames && a.spec.chunk_frames == b.spec.chunk_frames &&
         a.spec.chunk_actions == b.spec.chunk_actions && a.spec.state_width == b.spec.state_width &&
         a.spec.action_width == b.spec.action_width && a.spec.canvas_width == b.spec.canvas_width &&
         a.spec.canvas_height == b.spec.canvas_height && a.choice.cameras == b.choice.cameras &&
         a.choice.states == b.choice.states && a.choice.actions == b.choice.actions &&
         a.choice.relative == b.choice.relative;
}

/* It is never flipped, since the actions would no longer fit. */
static GraftCrop
crop(const GraftImageFile *image, GraftSize bucket, const GraftRandom *rng, gboolean augments)
{
  int max_start = graft_segment_max_start(image->data, bucket.frames);

  return (GraftCrop){
    image->size, bucket,
    .start = rng != NULL ? (int) graft_random_below(*rng, 2, max_start + 1) : max_start / 2,
    .jitter = rng != NULL && augments ? 1 + graft_random_below(*rng, 3, G_MAXINT) : 0};
}

const GraftDatasetFormat graft_lerobot_format = {
  .default_spec = {4, 33, 10, 8, 24, 64, 32, 640, 352}, /* DreamZero's */
  .min_items_to_hold_out = 5,
  .cannot_combine = N_("A robot policy trains on one dataset. Leave out --concept and the "
                       "regularisation images, or merge the datasets with LeRobot."),
  .is_needed_by = is_needed_by,
  .detect = graft_is_lerobot_folder,
  .scan = scan,
  .scans_alike = scans_alike,
  .refuse_empty = refuse_empty,
  .free_data = robot_free,
  .caption = graft_segment_caption,
  .count_frames = graft_segment_frames,
  .crop = crop,
  .load = graft_segment_load,
};

GraftRobot *
graft_dataset_robot(const GraftDataset *dataset)
{
  return dataset != NULL && dataset->format == &graft_lerobot_format ? dataset->data : NULL;
}

GraftRobot *
graft_collection_robot(const GraftCollection *collection)
{
  return collection != NULL && collection->format != NULL
           ? graft_dataset_robot(collection->datasets->pdata[0])
           : NULL;
}

const GraftSegment *
graft_image_file_segment(const GraftImageFile *image)
{
  return image->format == &graft_lerobot_format ? image->data : NULL;
}
