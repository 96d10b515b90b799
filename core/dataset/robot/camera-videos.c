/* Opening the episodes' videos, and checking that they have a frame for every step. */
#include "base/file.h"
#include "base/host.h"
#include "dataset/robot/private.h"

#include <glib/gstdio.h>

#define MAX_DECODERS 16
#define MAX_DECODED_BYTES (32 * GRAFT_MIB) /* of a dataset whose videos are all decoded */
#define SLACK 1.5                          /* frames that may be missing at the end */

typedef struct {
  const char *path;
  GraftVideoCheck check;
  GCancellable *cancellable;
  GraftVideo *video;
  GError *error;
} VideoJob;

static void
open_video(gpointer data, gpointer finished)
{
  VideoJob *job = data;

  job->video = graft_video_open(job->path, job->check, job->cancellable, &job->error);
  g_async_queue_push(finished, job);
}

/* The first episode's are always decoded, which shows whether FFmpeg has their codec. */
static GArray *
list_jobs(const GraftRobot *robot, GCancellable *cancellable)
{
  g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
  GArray *jobs = g_array_new(FALSE, FALSE, sizeof(VideoJob));
  guint64 bytes = 0;

  for (guint i = 0; i < robot->episodes->len * GRAFT_MAX_CAMERAS; i++) {
    const GraftEpisode *episode = robot->episodes->pdata[i / GRAFT_MAX_CAMERAS];
    char *path = episode->videos[i % GRAFT_MAX_CAMERAS].path;
    VideoJob job = {path, i < GRAFT_MAX_CAMERAS ? GRAFT_VIDEO_THOROUGHLY : GRAFT_VIDEO_QUICKLY,
                    cancellable, .video = NULL};
    GStatBuf status;

    if (path == NULL || !g_hash_table_add(seen, path))
      continue;
    bytes += g_stat(path, &status) == 0 ? status.st_size : 0;
    g_array_append_val(jobs, job);
  }
  for (guint i = 0; bytes <= MAX_DECODED_BYTES && i < jobs->len; i++)
    g_array_index(jobs, VideoJob, i).check = GRAFT_VIDEO_THOROUGHLY;
  return jobs;
}

static gboolean
open_videos(GraftRobot *robot, GraftDataset *dataset, const GraftProgress *progress, GError **error)
{
  g_autoptr(GArray) jobs = list_jobs(robot, graft_progress_cancellable(progress));
  g_autoptr(GAsyncQueue) finished = g_async_queue_new();
  GThreadPool *pool =
    g_thread_pool_new(open_video, finished, MIN(graft_host_cpu_count(), MAX_DECODERS), FALSE, NULL);
  gboolean ok = TRUE;

  for (guint i = 0; i < jobs->len; i++)
    g_thread_pool_push(pool, &g_array_index(jobs, VideoJob, i), NULL);
  for (guint done = 1; ok && done <= jobs->len; done++) {
    g_async_queue_pop(finished);
    ok = graft_progress_report(progress, GRAFT_PHASE_SCANNING, done, jobs->len, NULL, error);
  }
  g_thread_pool_free(pool, TRUE, TRUE);

  for (guint i = 0; i < jobs->len; i++) {
    VideoJob *job = &g_array_index(jobs, VideoJob, i);

    if (job->video != NULL)
      g_hash_table_insert(robot->videos, job->video->path, job->video);
    else if (job->error != NULL)
      graft_dataset_skip(dataset, job->path, job->error->message, TRUE);
    g_clear_error(&job->error);
  }
  return ok;
}

static gboolean
attach_video(GraftRobot *robot, GraftEpisode *episode, int camera, GraftDataset *dataset)
{
  GraftCameraVideo *track = &episode->videos[camera];
  const GraftVideo *video = track->video = g_hash_table_lookup(robot->videos, track->path);
  double last = track->offset + (episode->length > 0 ? episode->times[episode->length - 1] : 0);

  if (video == NULL) /* which has been reported */
    return FALSE;
  if (last > graft_video_time(video, video->n_frames - 1) + SLACK * video->period) {
    g_autofree char *reason =
      g_strdup_printf(_("It ends after %.2f s, but episode %d goes on to %.2f s"),
                      graft_video_duration(video), episode->index, last);

    graft_dataset_skip(dataset, track->path, reason, TRUE);
    return FALSE;
  }
  robot->view_sizes[camera] = video->size;
  episode->digest = graft_digest_add(episode->digest, &video->n_frames, sizeof video->n_frames);
  return TRUE;
}

/* Decoding all of a table's images would take as long as an epoch, so only the first is tried. */
static gboolean
check_images(GraftRobot *robot, const GraftEpisode *episode, int camera, GraftDataset *dataset)
{
  g_autoptr(GError) fault = NULL;

  if (robot->view_sizes[camera].width > 0 || episode->length == 0)
    return TRUE;

  g_autoptr(GraftImage) image = graft_episode_view(robot, episode, camera, 0, 0, &fault);
  if (image != NULL)
    robot->view_sizes[camera] = image->size;
  else
    graft_dataset_skip(dataset, episode->table, fault->message, TRUE);
  return image != NULL;
}

gboolean
graft_robot_open_videos(GraftRobot *robot, GraftDataset *dataset, const GraftProgress *progress,
                        GError **error)
{
  if (!open_videos(robot, dataset, progress, error))
    return FALSE;
  for (guint i = 0; i < robot->episodes->len;) {
    GraftEpisode *episode = robot->episodes->pdata[i];
    gboolean is_valid = TRUE;

    for (int c = 0; is_valid && robot->cameras[c] != NULL; c++) {
      episode->digest = graft_digest_add_text(episode->digest, robot->cameras[c]);
      is_valid = episode->videos[c].path != NULL ? attach_video(robot, episode, c, dataset)
                                                 : check_images(robot, episode, c, dataset);
    }
    if (is_valid)
      i++;
    else
      g_ptr_array_remove_index(robot->episodes, i);
  }
  return TRUE;
}
