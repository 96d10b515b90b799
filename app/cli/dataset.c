/* The dataset command: the images as training will see them. */
#include "cli.h"

#include "models/loader.h"
#include "train/data/augmentation.h"
#include "train/data/training-data.h"

#include <stdio.h>

typedef struct {
  const GraftOptions *options;
  const GraftModel *model;      /* with its tokenizer; or NULL */
  const FormatPrinter *printer; /* or NULL */
} View;

static gboolean
is_cut(const GraftItem *item, View view)
{
  return view.model != NULL &&
         graft_item_count_tokens(item, view.model, view.options) > view.model->text.max_tokens;
}

static json_t *
size_to_json(GraftSize size)
{
  return json_pack("[ii]", size.width, size.height);
}

static char *
caption_of(const GraftItem *item, int line, const GraftOptions *options)
{
  return graft_item_caption(item, (GraftCaptionVariant){line, GRAFT_NO_SHUFFLE}, options);
}

static json_t *
video_to_json(const GraftItem *item)
{
  const GraftVideo *video = item->image->video;

  if (video == NULL)
    return json_null();
  return json_pack("{s:i, s:f, s:f, s:s, s:i}", "frames", video->n_frames, "seconds",
                   graft_video_duration(video), "frame_rate", 1 / video->period, "codec",
                   video->codec, "frames_at_training_rate", item->span.count);
}

static void
describe_curation(const GraftImageFile *image, json_t *object)
{
  GraftRect crop = image->curation.crop;
  GraftTrim trim = image->curation.trim;

  json_object_update_new(
    object,
    json_pack("{s:s, s:o?, s:o?}", "id", graft_digest_hex(image->id).text, "crop",
              crop.width > 0 ? json_pack("[iiii]", crop.left, crop.top, crop.width, crop.height)
                             : NULL,
              "trim", trim.count > 0 ? json_pack("[ii]", trim.first, trim.count) : NULL));
}

static json_t *
item_to_json(const GraftItem *item, View view)
{
  const GraftImageFile *image = item->image;
  json_t *references = json_array(), *captions = json_array(), *buckets = json_array();

  for (int r = 0; r < image->n_references; r++)
    json_array_append_new(references, graft_json_string(image->references[r]->path));
  for (int b = 0; b < item->n_buckets; b++)
    json_array_append_new(buckets, size_to_json(item->buckets[b]));
  for (int line = 0; item->lines[line] != NULL; line++) {
    g_autofree char *caption = caption_of(item, line, view.options);
    json_array_append_new(captions, graft_json_string(caption));
  }

  /* clang-format off */
  json_t *object = json_pack(
                   "{s:o, s:i, s:i, s:O, s:o, s:o, s:o, s:b, s:o, s:o, s:i, s:f, s:i, s:o, s:o, s:b}",
                   "path", graft_json_string(image->path),
                   "width", image->size.width, "height", image->size.height,
                   "caption", json_array_get(captions, 0), "captions", captions,
                   "bucket", size_to_json(graft_item_bucket(item)), "buckets", buckets,
                   "held_out", item->held_out,
                   "references", references,
                   "mask", graft_json_string(image->mask != NULL ? image->mask->path : NULL),
                   "repeats", item->repeats, "weight", item->concept->weight,
                   "frames", graft_size_frames(graft_item_bucket(item)), "video", video_to_json(item),
                   "caption_cut", view.model != NULL ? json_boolean(is_cut(item, view)) : json_null(),
                   "caption_shared", image->shares_caption);
  /* clang-format on */
  describe_curation(image, object);
  if (view.printer != NULL)
    view.printer->describe_item(item, object);
  return object;
}

/* Those that are on disk. */
static guint
count_items(const GraftCollection *collection)
{
  return collection != NULL ? collection->items->len - collection->generated->len : 0;
}

static json_t *
items_to_json(const GraftCollection *collection, View view)
{
  json_t *items = json_array();

  for (guint i = 0; i < count_items(collection); i++)
    json_array_append_new(items, item_to_json(collection->items->pdata[i], view));
  return items;
}

static json_t *
training_data_to_json(const GraftTrainingData *data, const GPtrArray *files, View view)
{
  json_t *skipped = json_array();

  GRAFT_FOR_EACH (const GraftSkipped, file, files)
    json_array_append_new(skipped, json_pack("{s:o, s:o}", "path", graft_json_string(file->path),
                                             "reason", graft_json_string(file->reason)));

  json_t *object =
    json_pack("{s:o, s:o, s:o}", "images", items_to_json(data->main, view), "class_images",
              items_to_json(data->regularisation, view), "skipped", skipped);
  if (view.printer != NULL)
    view.printer->describe(data->main, object);
  return object;
}

/* A caption or a file's name must not be able to steer the terminal. */
static char *
printable(const char *text)
{
  char *plain = g_utf8_make_valid(text, -1);

  for (char *at = plain; *at != '\0'; at++)
    if (g_ascii_iscntrl(*at))
      *at = ' ';
  return plain;
}

void
print_line(const char *lead, const char *text)
{
  g_autofree char *plain = printable(text);
  printf("%s%s\n", lead, plain);
}

void
print_repeats(const GraftItem *item)
{
  if (item->held_out)
    fputs(_(", held out"), stdout);
  else if (item->repeats > 1)
    printf(_(", %d times"), item->repeats);
  putchar('\n');
}

static void
print_item(const GraftItem *item, View view)
{
  const GraftImageFile *image = item->image;
  const char *folder = item->concept->images;
  GraftSize size = graft_image_file_cropped_size(image);
  GraftTrim trim = image->curation.trim;
  g_autofree char *name = printable(image->path + strlen(folder) + !g_str_has_suffix(folder, "/"));

  printf("%s  %d×%d", name, image->size.width, image->size.height);
  if (image->video != NULL)
    printf(_(", %.1f s at %.4g frames a second"), graft_video_duration(image->video),
           1 / image->video->period);
  if (image->curation.crop.width > 0)
    printf(_(", with a crop of %d×%d"), size.width, size.height);
  if (image->video != NULL && trim.count > 0)
    printf(_(", trimmed to frames %d to %d"), trim.first, trim.first + trim.count - 1);
  fputs(" →", stdout);
  for (int b = 0; b < item->n_buckets; b++)
    printf("%s %d×%d", b > 0 ? "," : "", item->buckets[b].width, item->buckets[b].height);
  if (item->buckets[0].frames > 0)
    printf(_(", %d of %d frames"), item->buckets[0].frames, item->span.count);
  else if (image->video != NULL)
    fputs(_(", as a still"), stdout);
  else if (image->is_animation)
    fputs(_(", the first frame of an animation"), stdout);
  if (graft_bucket_kept(size, graft_item_bucket(item)) < GRAFT_LEAST_KEPT)
    printf(_(", cropped to %.0f%%"), 100 * graft_bucket_kept(size, graft_item_bucket(item)));
  print_repeats(item);
  for (int line = 0; item->lines[line] != NULL; line++) {
    g_autofree char *caption = caption_of(item, line, view.options);
    print_line("    ", *caption != '\0' ? caption : _("(no caption)"));
  }
  if (is_cut(item, view))
    printf(_("    (the caption is cut off at %d tokens)\n"), view.model->text.max_tokens);
  if (image->shares_caption)
    puts(_("    (it shares its caption file with another image)"));
  for (int r = 0; r < image->n_references; r++)
    print_line("    ← ", image->references[r]->path);
  if (image->mask != NULL)
    print_line(_("    mask: "), image->mask->path);
}

static guint
count_videos(const GraftCollection *collection)
{
  guint count = 0;

  GRAFT_FOR_EACH (const GraftItem, item, collection->items)
    count += item->image->video != NULL;
  return count;
}

static void
print_training_data(const GraftTrainingData *data, const GPtrArray *skipped, View view)
{
  const GraftOptions *options = view.options;
  const char *shown = "";

  for (guint i = 0; i < data->main->items->len; i++) {
    const GraftItem *item = data->main->items->pdata[i];

    if (item->concept->images != shown && data->main->concepts->len > 1) {
      g_autofree char *line = graft_concept_format(item->concept, NULL);
      print_line(i > 0 ? "\n" : "", line);
    }
    shown = item->concept->images;
    if (view.printer != NULL)
      view.printer->print_item(item);
    else
      print_item(item, view);
  }
  GRAFT_FOR_EACH (const GraftSkipped, file, skipped) {
    g_autofree char *line = g_strdup_printf(_("“%s” is skipped: %s"), file->path, file->reason);

    print_line("", line);
  }
  if (view.printer != NULL)
    view.printer->print_summary(data->main, skipped->len, options);
  else if (count_videos(data->main) > 0)
    printf(_("\nVideos: %u. Images: %u. Skipped files: %u.\n"), count_videos(data->main),
           data->main->items->len - count_videos(data->main), skipped->len);
  else
    printf(_("\nImages: %u. Skipped files: %u.\n"), data->main->items->len, skipped->len);
  if (data->regularisation != NULL)
    printf(_("Regularisation images: %u, and %u to be generated.\n"),
           count_items(data->regularisation), data->regularisation->generated->len);
  if (options->resolutions == NULL && view.printer == NULL)
    printf(_("The buckets are for --resolution %d.\n"), options->resolution);
  if (data->spec.step == 0 && graft_training_data_skips_videos(data))
    puts(_("To see the videos as a video model would, set --frames, or --model to one on disk."));
  if (options->epochs > 0)
    printf(_("The epochs come to %d steps.\n"), options->steps);
}

/* Only one on disk, since this command never downloads. A single file may lack its tokenizer. */
static GraftModel *
open_model(const GraftOptions *options, gboolean *has_tokenizer)
{
  GraftModelSource source = {.model = options->model, .tokenizer = options->tokenizer};

  if (options->model == NULL || graft_is_hub_id(options->model))
    return NULL;
  g_setenv("HF_HUB_OFFLINE", "1", TRUE);

  GraftModel *model = graft_model_open(source, GRAFT_LOAD_TEXT, NULL, NULL);
  *has_tokenizer = model != NULL;
  return model != NULL ? model : graft_model_open(source, GRAFT_LOAD_SHAPES, NULL, NULL);
}

/* By @model, or without one as is commonest. */
static gboolean
resolve_sizes(GraftOptions *options, const GraftModel *model, GraftVideoSpec *spec, GError **error)
{
  const GraftDatasetFormat *format = graft_dataset_format_find(*spec, options->images);

  graft_options_resolve_resolution(options, model != NULL ? model->defaults.resolution : 512);
  if (model != NULL)
    *spec = model->video;
  else if (format != NULL)
    *spec = format->default_spec;
  else if (options->frames != GRAFT_AUTO || options->frame_rate != GRAFT_AUTO)
    *spec = GRAFT_DEFAULT_VIDEO_SPEC;
  return graft_options_resolve_frames(options, *spec, error);
}

gboolean
report_dataset(const Arguments *arguments, GError **error)
{
  GraftOptions *options = arguments->options;
  g_auto(GraftTrainingData) data = {0};
  g_autoptr(GPtrArray) skipped = g_ptr_array_new();
  gboolean has_tokenizer = FALSE;
  g_autoptr(GraftModel) model = open_model(options, &has_tokenizer);

  if (!resolve_sizes(options, model, &data.spec, error) ||
      !graft_training_data_scan(&data, options, NULL, error))
    return FALSE;
  if (data.main->items->len > 0 && !graft_training_data_prepare(&data, options, 1, error))
    return FALSE;

  View view = {options, has_tokenizer ? model : NULL, find_format_printer(data.main->format)};
  GRAFT_FOR_COLLECTIONS (collection, &data)
    GRAFT_FOR_EACH (const GraftDataset, dataset, collection->datasets)
      g_ptr_array_extend(skipped, dataset->skipped, NULL, NULL);
  if (arguments->json)
    print_json(training_data_to_json(&data, skipped, view));
  else
    print_training_data(&data, skipped, view);
  return graft_training_data_check(&data, error);
}
