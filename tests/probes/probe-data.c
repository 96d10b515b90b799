/* Gives what Graft reads from tables, videos and datasets, for the tests of clips and robots:
 *
 *   probe-data table FILE                        every column's rows, as JSON
 *   probe-data frames FILE N…                    those frames of a video, as RGB
 *   probe-data window OUTPUT ITEM BATCH KEY=VALUE…   what that batch shows of an item, with these
 *                                                options; with −1 for it, what validation does
 */
#include "dataset/robot/lerobot.h"
#include "dataset/robot/robot.h"
#include "io/parquet/parquet.h"
#include "io/weights/safetensors.h"
#include "train/data/augmentation.h"
#include "train/data/training-data.h"

#include <locale.h>

static int
number(const char *text)
{
  return (int) g_ascii_strtoll(text, NULL, 10);
}

static json_t *
row_to_json(const GraftColumn *column, gint64 row)
{
  json_t *values = json_array();

  for (guint i = 0; i < graft_column_width(column, row); i++) {
    GBytes *text = graft_column_text(column, row, i);
    gsize size = text != NULL ? g_bytes_get_size(text) : 0;

    json_array_append_new(
      values, text != NULL ? json_stringn(size > 0 ? g_bytes_get_data(text, NULL) : "", size)
                           : graft_json_number(graft_column_number(column, row, i)));
  }
  return values;
}

static gboolean
print_table(const char *path, GError **error)
{
  g_autoptr(GraftParquet) file = graft_parquet_open(path, error);
  g_auto(GStrv) names = file != NULL ? graft_parquet_list_columns(file) : NULL;
  g_autoptr(json_t) table = json_object();

  for (char **name = names; name != NULL && *name != NULL; name++) {
    g_autoptr(GraftColumn) column = graft_parquet_read(file, *name, error);

    if (column == NULL)
      return FALSE;
    json_object_set_new(table, *name, json_array());
    for (gint64 row = 0; row < graft_parquet_count_rows(file); row++)
      json_array_append_new(json_object_get(table, *name), row_to_json(column, row));
  }
  return file != NULL && json_dumpf(table, stdout, JSON_REAL_PRECISION(17)) == 0;
}

static void
keep_frame(const GraftImage *frame, int index, gpointer all)
{
  gsize bytes = 3 * graft_size_pixels(frame->size);
  memcpy((guint8 *) all + index * bytes, frame->pixels, bytes);
}

static gboolean
print_frames(const char *path, char **numbers, GError **error)
{
  g_autoptr(GraftVideo) video = graft_video_open(path, GRAFT_VIDEO_QUICKLY, NULL, error);
  int count = (int) g_strv_length(numbers);
  g_autofree int *frames = g_new(int, count);

  if (video == NULL)
    return FALSE;
  for (int i = 0; i < count; i++)
    frames[i] = number(numbers[i]) + (number(numbers[i]) < 0 ? video->n_frames : 0);

  gsize bytes = 3 * graft_size_pixels(video->size) * count;
  g_autofree guint8 *all = g_malloc(bytes);
  return graft_video_read(
           video, (GraftVideoRequest){frames, count, 0, keep_frame, all, .cancellable = NULL},
           error) &&
         fwrite(all, 1, bytes, stdout) == bytes;
}

static void
add_actions(GraftTensorWriter *file, const GraftSegment *segment, GraftCrop crop)
{
  const GraftVideoSpec *spec = &segment->robot->spec;
  gint64 chunks = crop.size.frames / spec->chunk_frames, steps = chunks * spec->chunk_actions;
  GraftShape raw = GRAFT_SHAPE(steps, segment->robot->actions.width);
  float *states =
    graft_tensor_writer_add_new(file, GRAFT_SHAPE(chunks, spec->state_width), "states");
  float *actions =
    graft_tensor_writer_add_new(file, GRAFT_SHAPE(steps, spec->action_width), "actions");

  graft_segment_load_actions(segment, crop, states, actions);
  graft_segment_denormalise_actions(segment, crop, actions,
                                    graft_tensor_writer_add_new(file, raw, "restored"));
  graft_segment_denormalise_actions(segment, crop, NULL,
                                    graft_tensor_writer_add_new(file, raw, "recorded"));
}

static gboolean
load_dataset(GraftTrainingData *images, GraftOptions *options, char **settings, GError **error)
{
  for (; *settings != NULL; settings++) {
    g_auto(GStrv) pair = g_strsplit(*settings, "=", 2);

    if (!graft_options_set_key(options, pair[0], pair[1], error))
      return FALSE;
  }
  images->spec = graft_is_lerobot_folder(options->images)
                   ? (GraftVideoSpec){4, 33, 10, 8, 24, 64, 32, 96, 64}
                   : GRAFT_DEFAULT_VIDEO_SPEC;
  graft_options_resolve_resolution(options, 32);
  return graft_options_resolve_frames(options, images->spec, error) &&
         graft_training_data_scan(images, options, NULL, error) &&
         graft_training_data_prepare_checked(images, options, 1, error);
}

static gboolean
save_window(const char *path, int index, int batch, char **settings, GError **error)
{
  g_autoptr(GraftOptions) options = graft_options_new();
  g_autoptr(GraftTensorWriter) file = graft_tensor_writer_new();
  g_auto(GraftTrainingData) images = {0};

  if (!load_dataset(&images, options, settings, error))
    return FALSE;

  const GraftItem *item = images.main->items->pdata[index];
  GraftAugmentedItem plain = graft_augment_none(item);
  GraftAugmentedItem augmented =
    batch < 0 ? plain : graft_augment(plain.bucketed, options, options->seed, batch, 0);
  GraftCrop crop = graft_augmented_crop(&augmented, item->image, options);
  GraftShape shape =
    GRAFT_SHAPE(graft_size_frames(crop.size), crop.size.height, crop.size.width, 3);

  *graft_tensor_writer_add_new(file, GRAFT_SHAPE(1), "start") = (float) crop.start;
  if (graft_image_file_segment(item->image) != NULL)
    add_actions(file, graft_image_file_segment(item->image), crop);
  return graft_image_file_load_crop(item->image, crop, 3,
                                    graft_tensor_writer_add_new(file, shape, "pixels"), error) &&
         graft_tensor_writer_save(file, path, error);
}

int
main(int argc, char **argv)
{
  g_autoptr(GError) error = NULL;
  gboolean ok = FALSE;

  setlocale(LC_CTYPE, "");
  if (argc == 3 && g_str_equal(argv[1], "table"))
    ok = print_table(argv[2], &error);
  else if (argc > 3 && g_str_equal(argv[1], "frames"))
    ok = print_frames(argv[2], argv + 3, &error);
  else if (argc > 5 && g_str_equal(argv[1], "window"))
    ok = save_window(argv[2], number(argv[3]), number(argv[4]), argv + 5, &error);
  if (!ok)
    g_printerr("%s\n", error != NULL ? error->message : "See the top of probe-data.c.");
  return ok ? 0 : 2;
}
