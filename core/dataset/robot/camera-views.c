/* The canvas of a window: each camera's frames, cropped, scaled to their view and augmented. */
#include "dataset/robot/private.h"
#include "io/parquet/parquet.h"

#include <math.h>

typedef struct {
  int first, stride, count; /* steps */
  int min_side;
  GraftFrameFunc take;
  gpointer data;
} Steps;

static gboolean
read_video(const GraftEpisode *episode, const GraftCameraVideo *track, Steps steps, GError **error)
{
  g_autofree int *frames = g_new(int, steps.count);

  for (int i = 0; i < steps.count; i++)
    frames[i] = graft_video_frame_at(
      track->video, track->offset + episode->times[steps.first + i * steps.stride]);
  return graft_video_read(track->video,
                          (GraftVideoRequest){frames, steps.count, steps.min_side, steps.take,
                                              steps.data, .cancellable = NULL},
                          error);
}

static gboolean
read_images(const GraftEpisode *episode, const char *camera, Steps steps, GError **error)
{
  g_autofree char *name = g_strconcat(camera, ":bytes", NULL);
  gint64 first = episode->first_row + steps.first;
  g_autoptr(GraftParquet) table = graft_parquet_open(episode->table, error);
  g_autoptr(GraftColumn) column =
    table != NULL
      ? graft_parquet_read_rows(table, name, first, (steps.count - 1) * steps.stride + 1, error)
      : NULL;

  for (int i = 0; column != NULL && i < steps.count; i++) {
    GBytes *content = graft_column_text(column, first + (gint64) i * steps.stride, 0);

    if (content == NULL)
      return graft_refuse(error, _("At step %d of episode %d, “%s” has no image"),
                          steps.first + i * steps.stride, episode->index, camera);

    g_autoptr(GraftImage) image =
      graft_image_decode(content, GRAFT_AS_COLOURS, steps.min_side, NULL, error);
    if (image == NULL)
      return FALSE;
    steps.take(image, i, steps.data);
  }
  return column != NULL;
}

static gboolean
read_frames(const GraftRobot *robot, const GraftEpisode *episode, int camera, Steps steps,
            GError **error)
{
  const GraftCameraVideo *track = &episode->videos[camera];

  return track->path != NULL ? read_video(episode, track, steps, error)
                             : read_images(episode, robot->cameras[camera], steps, error);
}

static void
keep_frame(const GraftImage *frame, int index, gpointer data)
{
  GraftImage **kept = data;

  g_clear_pointer(kept, graft_image_unref);
  *kept = graft_image_new(frame->size);
  memcpy((*kept)->pixels, frame->pixels, 3 * graft_size_pixels(frame->size));
}

GraftImage *
graft_episode_view(const GraftRobot *robot, const GraftEpisode *episode, int camera, int step,
                   int min_side, GError **error)
{
  g_autoptr(GraftImage) image = NULL;

  return read_frames(robot, episode, camera, (Steps){step, 1, 1, min_side, keep_frame, &image},
                     error)
           ? g_steal_pointer(&image)
           : NULL;
}

typedef struct {
  GraftCrop crop; /* the same for all cameras and frames, like the change of colours */
  gboolean augments;
  GraftRandom rng;
  float *view;   /* one frame of one */
  float *corner; /* of the view in hand, on the first frame of the canvas */
  GraftSize canvas;
} ViewWriter;

static void
write_view(const GraftImage *frame, int index, gpointer data)
{
  const ViewWriter *writer = data;
  GraftSize size = writer->crop.size;
  float *corner = writer->corner + 3UL * writer->canvas.width * writer->canvas.height * index;

  graft_image_crop(frame, writer->crop, writer->view);
  if (writer->augments)
    graft_jitter_colours(writer->view, graft_size_pixels(size), writer->rng);
  for (gsize row = 0; row < (gsize) size.height; row++)
    memcpy(corner + 3 * row * writer->canvas.width, writer->view + 3 * row * size.width,
           3 * sizeof(float) * size.width);
}

static GraftCrop
view_crop(GraftSize view, const GraftRandom *rng)
{
  GraftSize scaled = {(int) lround(view.width / GRAFT_VIEW_KEPT),
                      (int) lround(view.height / GRAFT_VIEW_KEPT), 0};
  int spare_x = scaled.width - view.width, spare_y = scaled.height - view.height;

  return (GraftCrop){
    scaled, view, rng != NULL ? (int) graft_random_below(*rng, 16, spare_x + 1) : spare_x / 2,
    rng != NULL ? (int) graft_random_below(*rng, 17, spare_y + 1) : spare_y / 2, .flip = FALSE};
}

GraftSize
graft_robot_view(const GraftRobot *robot, GraftSize canvas)
{
  int across = robot->cameras[1] != NULL ? 2 : 1;
  return (GraftSize){canvas.width / across, canvas.height / across, 0};
}

gboolean
graft_segment_load(const GraftImageFile *image, GraftCrop crop, float *pixels, GError **error)
{
  const GraftSegment *segment = image->data;
  const GraftRobot *robot = segment->robot;
  const GraftEpisode *episode = segment->episode;
  GraftSize view = graft_robot_view(robot, crop.size);
  GraftRandom rng = graft_random(crop.jitter, GRAFT_RANDOM_CROP, 0, 0);
  g_autofree float *scratch = g_new(float, 3 * graft_size_pixels(view));
  ViewWriter writer = {view_crop(view, crop.jitter != 0 ? &rng : NULL), crop.jitter != 0, rng,
                       scratch, .canvas = crop.size};
  Steps steps = {segment->first + crop.start,
                 robot->spec.chunk_actions / robot->spec.chunk_frames,
                 graft_size_frames(crop.size),
                 0,
                 write_view,
                 &writer};

  for (gsize i = 0; i < 3 * graft_size_pixels(crop.size); i++)
    pixels[i] = -1;
  for (int c = 0; robot->cameras[c] != NULL; c++) {
    const char *path = episode->videos[c].path;

    writer.corner = pixels + 3L * (c % 2 * view.height * crop.size.width + c / 2 * view.width);
    if (!read_frames(robot, episode, c, steps, error)) {
      g_prefix_error(error, "%s: ", path != NULL ? path : episode->table);
      return FALSE;
    }
  }
  return TRUE;
}
