/* The dataset files of sd-scripts and musubi-tuner. A setting passes down from the training
 * arguments through [general] and [[datasets]] to [[datasets.subsets]]. */
#include "dataset/dataset.h"
#include "import/importer.h"

#include <math.h>

static const char *const inherited[] = {"resolution",
                                        "batch_size",
                                        "enable_bucket",
                                        "num_repeats",
                                        "flip_aug",
                                        "random_crop",
                                        "shuffle_caption",
                                        "keep_tokens",
                                        "caption_prefix",
                                        "class_tokens",
                                        "caption_dropout_rate",
                                        "enable_wildcard",
                                        "alpha_mask",
                                        "is_reg",
                                        "conditioning_data_dir",
                                        "validation_split",
                                        "caption_extension",
                                        "caption_extention",
                                        NULL};

const char graft_usual_dataset_settings[] =
  "keep_tokens_separator=||| "
  "caption_separator=, token_warmup_min=* network_multiplier=1 min_bucket_reso=256 "
  "max_frames=* max_bucket_reso=1024 max_bucket_reso=2048 bucket_reso_steps=64 validation_seed=*";

static void
note_rest(GraftSection section)
{
  graft_discard(section, inherited);
  graft_note_rest(section, graft_usual_dataset_settings,
                  "*_bucket_reso bucket_reso_steps cache_directory cache_info");
}

static void
carry_augmentation(GraftSection subset, gboolean is_musubi)
{
  GraftImporter *importer = subset.importer;

  graft_copy_shared(subset, "batch_size", "batch-size", NULL);
  graft_copy_shared(subset, "flip_aug", "flip", "off");
  graft_copy_shared(subset, "shuffle_caption", "shuffle-tags", "off");
  graft_copy_shared(subset, "keep_tokens", "keep-tags", "0");
  graft_copy_shared(subset, "caption_dropout_rate", "caption-dropout", "0");
  graft_carry_shared(importer, "crop",
                     graft_take_flag(subset, "random_crop", FALSE) ? "random" : "center");
  graft_carry_shared(importer, "masked-loss",
                     graft_take_flag(subset, "alpha_mask", FALSE) ? "alpha" : "auto");
  if (graft_take_flag(subset, "enable_wildcard", FALSE)) {
    graft_carry_shared(importer, "caption-lines", "variants");
    graft_note_changed(
      importer,
      _("One random line of each caption is used, but wildcards in braces stay as they are."));
  } else {
    graft_carry_shared(importer, "caption-lines", is_musubi ? "whole" : "first");
  }
  if (!graft_take_flag(subset, "enable_bucket", FALSE))
    graft_note_no_buckets(importer);
  if (graft_take_number(subset, "validation_split", 0) > 0) {
    graft_carry(importer, "hold-out", "auto");
    graft_note_replaced(importer, "validation_split", "hold-out=auto");
  }
}

static void
carry_clips(GraftSection subset)
{
  GraftImporter *importer = subset.importer;
  const char *cutting = graft_take_text(subset, "frame_extraction", "head");
  json_t *lengths = graft_take_list(subset, "target_frames");

  if (g_str_equal(cutting, "full")) /* which takes all of a video, up to a limit */
    lengths =
      graft_importer_keep(importer, json_pack("[f]", graft_take_number(subset, "max_frames", 129)));
  if (!graft_carry_frame_buckets(importer, lengths, "target_frames"))
    return;
  graft_carry_shared(importer, "retime",
                     graft_take_number(subset, "source_fps", 0) > 0 ? "on" : "off");
  if (graft_matches(cutting, "head full"))
    graft_carry_shared(importer, "clip-window", "start");
  else
    graft_note_replaced(importer, cutting, "clip-window=random");
}

/* musubi-tuner's tables name each file, and Graft needs a folder to find them in. */
static void
take_images(GraftSection subset, GraftForeignFolder *folder)
{
  const char *list =
    graft_take_text(subset, "image_jsonl_file", graft_take_text(subset, "video_jsonl_file", NULL));

  for (const char *const *key = GRAFT_STRINGS("image_dir", "image_directory", "video_directory");
       *key != NULL; key++)
    folder->images = graft_take_text(subset, *key, folder->images);
  folder->captions = graft_take_text(subset, "metadata_file", list);
  if (list == NULL)
    return;

  g_autofree char *slashed = g_strdelimit(g_strdup(list), "\\", '/');
  folder->images = graft_importer_keep_text(subset.importer, g_path_get_dirname(slashed));
  graft_note_changed(subset.importer, _("Graft trains on all that is in the folder of “%s”."),
                     list);
}

/* Of a train_data_dir or reg_data_dir, sd-scripts takes only the folders whose names start with a
 * count above 0, as in "10_name". Returns their paths: none if @parent is not on this computer. */
static GPtrArray *
list_numbered_folders(GraftImporter *importer, const char *parent)
{
  const char *folder = graft_importer_path(importer, parent);
  g_autoptr(GPtrArray) names = graft_folder_list(folder, NULL);
  GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);

  for (guint i = 0; names != NULL && i < names->len; i++) {
    g_autofree char *path = g_build_filename(folder, names->pdata[i], NULL);

    if (g_regex_match_simple("^0*[1-9]\\d*(_|$)", names->pdata[i], G_REGEX_RAW, 0) &&
        g_file_test(path, G_FILE_TEST_IS_DIR))
      g_ptr_array_add(paths, g_steal_pointer(&path));
  }
  return paths;
}

static void
note_whole_folder(GraftImporter *importer, const char *parent)
{
  graft_note_changed(importer,
                     _("Graft trains on all that is in “%s”, not only on the images directly "
                       "in folders named like “10_name”."),
                     parent);
}

static void
add_numbered_folders(GraftImporter *importer, const GraftForeignFolder *parent)
{
  g_autoptr(GPtrArray) paths = list_numbered_folders(importer, parent->images);

  if (paths->len == 0) {
    note_whole_folder(importer, parent->images);
    graft_importer_add_folder(importer, parent);
  }
  for (guint i = 0; i < paths->len; i++) {
    GraftForeignFolder folder = *parent;
    const char *name = strrchr(paths->pdata[i], '/') + 1, *words = strchr(name, '_');

    folder.images = paths->pdata[i];
    folder.repeats = (double) g_ascii_strtoull(name, NULL, 10);
    folder.is_flat = TRUE;
    if (words != NULL && graft_folder_name_repeats(name) == 0) /* the scan would not read it */
      folder.prompt = graft_importer_keep_text(importer, g_utf8_make_valid(words + 1, -1));
    graft_importer_add_folder(importer, &folder);
  }
}

/* A run has one folder of class images. */
static void
add_numbered_class_folders(GraftImporter *importer, const char *parent)
{
  g_autoptr(GPtrArray) paths = list_numbered_folders(importer, parent);
  gboolean is_one = paths->len == 1;

  if (!is_one)
    note_whole_folder(importer, parent);
  graft_importer_add_class_folder(
    importer,
    &(GraftForeignFolder){.images = is_one ? paths->pdata[0] : parent, .is_flat = is_one});
}

/* With @has_numbered, its folder is a train_data_dir. */
static void
carry_subset(GraftSection subset, gboolean is_musubi, gboolean has_numbered)
{
  GraftImporter *importer = subset.importer;
  GraftForeignFolder folder = {
    .prompt = graft_take_text(subset, "class_tokens", NULL),
    .masks = graft_take_text(subset, "conditioning_data_dir", NULL),
    .references = graft_take_list(subset, "control_directory"),
    .repeats = graft_take_number(subset, "num_repeats", 1),
    .weight = 1,
  };

  take_images(subset, &folder);
  folder.is_flat = !has_numbered && folder.captions == NULL;

  const char *size = graft_take_text(subset, "resolution", is_musubi ? "960,544" : NULL);

  const char *extension = graft_take_text(
    subset, "caption_extension",
    is_musubi || folder.images == NULL || folder.captions != NULL ? NULL : ".caption");

  graft_note_caption_extension(subset, "caption_extension",
                               graft_take_text(subset, "caption_extention", extension));
  if (graft_take_flag(subset, "is_reg", FALSE)) {
    graft_importer_add_class_folder(importer, &folder);
    graft_note_changed(importer, _("The regularisation images use the run’s other settings."));
    return;
  }
  folder.trigger = graft_take_prefix(subset, "caption_prefix");
  folder.resolutions.sides[0] = size != NULL ? graft_parse_resolution(importer, size) : 0;
  folder.resolutions.count = folder.resolutions.sides[0] > 0;
  if (folder.resolutions.count > 0 && importer->concepts->len == 0)
    graft_carry_number(importer, "resolution", folder.resolutions.sides[0]);
  if (has_numbered && folder.images != NULL)
    add_numbered_folders(importer, &folder);
  else
    graft_importer_add_folder(importer, &folder);
  carry_augmentation(subset, is_musubi);
  carry_clips(subset);
  note_rest(subset);
}

/* Without a dataset file, the folders hold others with names like "10_name". Only with a table of
 * captions, in_json, do they hold the images, and does dataset_repeats count. */
static void
carry_plain_folders(GraftSection arguments)
{
  GraftImporter *importer = arguments.importer;
  json_t *table = graft_take(arguments, "in_json");
  const char *class_images = graft_take_text(arguments, "reg_data_dir", NULL);
  gboolean has_table = table != NULL;
  json_t *repeats = graft_take(arguments, "dataset_repeats");
  json_t *subset =
    graft_importer_keep(importer, json_pack("{s:O*, s:O*, s:O*}", "metadata_file", table,
                                            "image_dir", graft_take(arguments, "train_data_dir"),
                                            "num_repeats", has_table ? repeats : NULL));

  graft_inherit(subset, arguments.object, inherited);
  carry_subset((GraftSection){importer, subset, ""}, FALSE, !has_table);
  if (class_images != NULL)
    add_numbered_class_folders(importer, class_images);
}

void
graft_import_datasets(GraftSection file, GraftSection arguments)
{
  GraftImporter *importer = file.importer;
  GraftSection general = {importer, graft_take_section(file, "general").object, ""};
  json_t *datasets = graft_take_list(file, "datasets");

  if (general.object == NULL)
    general.object = graft_importer_keep(importer, json_object());
  graft_inherit(general.object, arguments.object, inherited);
  if (json_array_size(datasets) == 0)
    carry_plain_folders(arguments);
  for (gsize i = 0; i < json_array_size(datasets); i++) {
    GraftSection dataset = graft_section_at(file, datasets, i, "");
    json_t *subsets = graft_take_list(dataset, "subsets");

    graft_inherit(dataset.object, general.object, inherited);
    for (gsize j = 0; j < json_array_size(subsets); j++) {
      GraftSection subset = graft_section_at(dataset, subsets, j, "");

      graft_inherit(subset.object, dataset.object, inherited);
      carry_subset(subset, FALSE, FALSE);
      note_rest(subset);
    }
    if (json_array_size(subsets) == 0) {
      importer->result->source = "musubi-tuner";
      carry_subset(dataset, TRUE, FALSE);
    }
    note_rest(dataset);
  }
  graft_carry_folders(importer);
  note_rest(general);
  graft_discard(arguments, inherited);
  if (file.object != arguments.object)
    graft_note_rest(file, "", "");
}
