#include "train/data/training-data.h"

#include "base/file.h"
#include "base/size.h"
#include "dataset/batch-sampler.h"
#include "dataset/caption.h"

#define USUAL_CLASS_COUNT 100

GPtrArray *
graft_list_concepts(const GraftOptions *options)
{
  GPtrArray *concepts = g_ptr_array_new_with_free_func((GDestroyNotify) graft_concept_free);

  if (options->images != NULL) {
    GraftConcept *first = graft_concept_new(options->images);

    first->reference_images = g_strdup(options->reference_images);
    first->masks = g_strdup(options->masks);
    first->repeats = options->repeats;
    first->is_flat = !options->subfolders;
    g_ptr_array_add(concepts, first);
  }
  for (char **line = options->concepts; *line != NULL; line++) /* which always parses */
    g_ptr_array_add(concepts, graft_concept_parse(*line, NULL, NULL));
  return concepts;
}

static void
run_folder_free(gpointer data)
{
  GraftDatasetFolder *folder = data;

  g_clear_pointer(&folder->concept, graft_concept_free);
  g_ptr_array_unref((GPtrArray *) folder->folders.others);
  g_free(folder);
}

/* Takes @concept. @named collects all folders of the run: one within another is not part of that
 * too. */
static GraftDatasetFolder *
run_folder_new(const char *key, GraftConcept *concept, gboolean ignores_masks, GPtrArray *named)
{
  GraftDatasetFolder folder = {key,
                               concept,
                               {concept->images, concept->reference_images, concept->masks,
                                ignores_masks, g_ptr_array_ref(named), .is_flat = concept->is_flat,
                                .more_sources = concept->more_references,
                                .captions = concept->captions}};

  g_ptr_array_add(named, g_strdup(concept->images));
  g_ptr_array_add(named, g_strdup(concept->masks));
  g_ptr_array_add(named, g_strdup(concept->reference_images));
  for (char **more = concept->more_references; more != NULL && *more != NULL; more++)
    g_ptr_array_add(named, g_strdup(*more));
  return g_memdup2(&folder, sizeof folder);
}

GPtrArray *
graft_list_dataset_folders(const GraftOptions *options, GraftVideoSpec spec)
{
  g_autoptr(GPtrArray) concepts = graft_list_concepts(options);
  g_autoptr(GPtrArray) named = g_ptr_array_new_with_free_func(g_free);
  GPtrArray *folders = g_ptr_array_new_with_free_func(run_folder_free);
  gboolean ignores_masks =
    options->masking == GRAFT_MASKING_OFF || options->masking == GRAFT_MASKING_ALPHA;

  g_ptr_array_set_free_func(concepts, NULL);
  for (guint i = 0; i < concepts->len; i++)
    g_ptr_array_add(folders,
                    run_folder_new(i == 0 && options->images != NULL ? "images" : "concept",
                                   concepts->pdata[i], ignores_masks, named));
  if (options->class_images != NULL) {
    GraftConcept *concept = graft_concept_new(options->class_images);

    concept->prompt = g_strdup(options->class_prompt);
    g_ptr_array_add(folders, run_folder_new("class-images", concept, TRUE, named));
  }
  for (guint i = 0; i < folders->len; i++) {
    GraftFolders *within = &((GraftDatasetFolder *) folders->pdata[i])->folders;

    within->spec = spec;
    within->encoding = g_intern_string(options->text_encoding);
    if (spec.chunk_actions > 0)
      within->choice = (GraftRobotChoice){
        g_intern_string(options->cameras), g_intern_string(options->state_columns),
        g_intern_string(options->action_columns), options->relative_actions};
  }
  return folders;
}

static GraftCollection *
new_collection(GraftDatasetSource source)
{
  GraftCollection *collection = graft_collection_new();

  if (source.lends)
    g_ptr_array_set_free_func(collection->datasets, NULL);
  return collection;
}

static gboolean
complete_prior(GraftCollection *prior, const GraftOptions *options, GError **error)
{
  guint given = prior->items->len, usual = given > 0 ? given : USUAL_CLASS_COUNT;
  guint wanted = options->class_count != GRAFT_AUTO ? (guint) options->class_count : usual;

  if (options->class_prompt != NULL)
    graft_collection_add_generated(prior, wanted - given);
  /* The second leaves the refusal to graft_training_data_check(), which knows the cause. */
  return prior->items->len > 0 ||
         (prior->datasets->len > 0 && !graft_dataset_check_text(prior->datasets->pdata[0], NULL)) ||
         graft_refuse(error,
                      _("There are no class pictures in “%s”. Correct --class-images, or set "
                        "--class-prompt so that the model draws them."),
                      options->class_images);
}

gboolean
graft_training_data_assemble(GraftTrainingData *training_data, const GraftOptions *options,
                             GraftDatasetSource source, GError **error)
{
  g_autoptr(GPtrArray) folders = graft_list_dataset_folders(options, training_data->spec);
  guint most = options->class_count != GRAFT_AUTO ? (guint) options->class_count : G_MAXUINT;

  if (!graft_options_name_images(options))
    return graft_refuse(error, _("No pictures are chosen. Set --images to their folder."));
  if (training_data->spec.chunk_actions > 0 && (folders->len > 1 || options->class_prompt != NULL))
    return graft_refuse(error, _("A model of actions learns from one dataset. Leave out --concept "
                                 "and the class pictures, or merge the datasets with LeRobot."));
  training_data->main = new_collection(source);
  if (options->class_images != NULL || options->class_prompt != NULL)
    training_data->prior = new_collection(source);
  for (guint i = 0; i < folders->len; i++) {
    GraftDatasetFolder *folder = folders->pdata[i];
    gboolean is_class = graft_dataset_folder_is_for_class(folder);
    GraftDataset *dataset = NULL;

    if (!source.supply(folder, source.data, &dataset, error))
      return FALSE;
    if (dataset != NULL)
      graft_collection_add(is_class ? training_data->prior : training_data->main,
                           g_steal_pointer(&folder->concept), dataset, is_class ? most : G_MAXUINT);
  }
  return training_data->prior == NULL || complete_prior(training_data->prior, options, error);
}

/* The scripts of diffusers make the folder of class images, so their commands name one that does
 * not exist. */
static gboolean
scan_folder(const GraftDatasetFolder *folder, gconstpointer progress, GraftDataset **dataset,
            GError **error)
{
  if (graft_dataset_folder_is_for_class(folder) &&
      !g_file_test(folder->folders.images, G_FILE_TEST_EXISTS))
    return TRUE;
  if (graft_dataset_folder_is_for_class(folder) &&
      !graft_check_image_folder(folder->folders.images, "--class-images", error))
    return FALSE;
  *dataset = graft_dataset_scan_folders(folder->folders, progress, error);
  return *dataset != NULL;
}

gboolean
graft_training_data_scan(GraftTrainingData *training_data, const GraftOptions *options,
                         const GraftProgress *progress, GError **error)
{
  g_autoptr(GPtrArray) concepts = graft_list_concepts(options);

  if (options->text_encoding != NULL && !graft_encoding_exists(options->text_encoding))
    return graft_refuse(
      error,
      _("There is no encoding “%s”. Set --text-encoding to a name that “iconv --list” prints."),
      options->text_encoding);
  for (guint i = options->images != NULL; i < concepts->len; i++) { /* before any long scan */
    const char *images = ((const GraftConcept *) concepts->pdata[i])->images;

    if (!graft_check_image_folder(images, "--concept", error))
      return FALSE;
  }
  return graft_training_data_assemble(
    training_data, options, (GraftDatasetSource){scan_folder, progress, .lends = FALSE}, error);
}

static gboolean
holds_for_any(const GraftTrainingData *training_data,
              gboolean (*holds)(const GraftDataset *dataset))
{
  const GraftCollection *both[] = {training_data->main, training_data->prior};

  for (gsize c = 0; c < G_N_ELEMENTS(both); c++)
    for (guint i = 0; both[c] != NULL && i < both[c]->datasets->len; i++)
      if (holds(both[c]->datasets->pdata[i]))
        return TRUE;
  return FALSE;
}

gboolean
graft_training_data_skips_videos(const GraftTrainingData *training_data)
{
  return holds_for_any(training_data, graft_dataset_skips_videos);
}

gboolean
graft_training_data_rescan(GraftTrainingData *training_data, const GraftOptions *options,
                           GraftVideoSpec spec, const GraftProgress *progress, GError **error)
{
  gboolean is_new = training_data->spec.step == 0 && spec.step > 0;

  training_data->spec = spec;
  if (!is_new || (spec.chunk_actions == 0 && !graft_training_data_skips_videos(training_data) &&
                  !holds_for_any(training_data, graft_dataset_has_animations)))
    return TRUE;
  graft_training_data_clear(training_data);
  return graft_training_data_scan(training_data, options, progress, error);
}

static const GraftImageFile *
find_larger(const GraftCollection *collection, const GraftImageFile *largest)
{
  for (guint i = 0; collection != NULL && i < collection->items->len; i++) {
    const GraftImageFile *image = ((const GraftItem *) collection->items->pdata[i])->image;

    if (largest == NULL || graft_size_pixels(image->size) > graft_size_pixels(largest->size))
      largest = image;
  }
  return largest;
}

const GraftImageFile *
graft_training_data_find_largest(const GraftTrainingData *training_data)
{
  return find_larger(training_data->prior, find_larger(training_data->main, NULL));
}

void
graft_training_data_clear(GraftTrainingData *training_data)
{
  g_clear_pointer(&training_data->main, graft_collection_free);
  g_clear_pointer(&training_data->prior, graft_collection_free);
}

/* Options only ever hold a list that parses. */
static GraftResolutions
list_resolutions(const GraftOptions *options, int otherwise)
{
  GraftResolutions resolutions = {0};

  if (options->resolutions != NULL)
    graft_resolutions_parse(options->resolutions, &resolutions, NULL);
  return resolutions.count > 0 ? resolutions : (GraftResolutions){1, {otherwise}};
}

void
graft_options_resolve_resolution(GraftOptions *options, int usual)
{
  GraftResolutions resolutions = list_resolutions(options, usual);

  if (options->resolution == GRAFT_AUTO)
    options->resolution = resolutions.sides[resolutions.count - 1];
}

gboolean
graft_options_resolve_frames(GraftOptions *options, GraftVideoSpec spec, GError **error)
{
  int step = spec.chunk_frames > 0 ? spec.chunk_frames : spec.step;
  int least = spec.chunk_frames + 1;

  if (spec.step == 0) {
    options->frames = GRAFT_AUTO;
    options->frame_rate = GRAFT_AUTO;
    return TRUE;
  }
  if (options->frames == GRAFT_AUTO)
    options->frames = spec.frames;
  if (options->frame_rate == GRAFT_AUTO)
    options->frame_rate = spec.rate;
  if (spec.chunk_actions > 0 && options->frames > spec.frames)
    return graft_refuse(error, _("This model takes at most %d frames. Lower --frames."),
                        spec.frames);

  int below = MAX(options->frames - (options->frames - 1) % step, least);
  return options->frames == below ||
         graft_refuse(error,
                      _("This model needs --frames to be one more than a multiple of %d, such as "
                        "%d or %d."),
                      step, below, below + step);
}

static gboolean
count_steps(const GraftCollection *collection, GraftOptions *options, GError **error)
{
  g_autoptr(GraftBatchSampler) batch_sampler =
    graft_batch_sampler_new(collection, graft_options_global_batch(options), options->seed);
  gint64 steps = graft_divide_up(
    (gint64) options->epochs * graft_batch_sampler_length(batch_sampler), options->accumulate);
  int most = (int) graft_option_find("steps", NULL)->range.most;

  if (steps > most)
    return graft_refuse(error, _("--epochs %d comes to more than %d steps. Lower it."),
                        options->epochs, most);
  options->steps = (int) steps;
  return TRUE;
}

gboolean
graft_training_data_lay_out(GraftTrainingData *training_data, GraftOptions *options, int multiple,
                            GError **error)
{
  GraftCollectionSettings settings = {
    .splits_lines = options->caption_lines == GRAFT_LINES_VARIANTS,
    .takes_first_line = options->caption_lines == GRAFT_LINES_FIRST,
    .resolutions = list_resolutions(options, options->resolution),
    .multiple = multiple,
    .prompt = options->class_prompt,
    .seed = options->seed};
  gboolean has_masks = graft_collection_has_masks(training_data->main);

  settings.instruction = options->instruction_template;
  settings.rate = options->retime ? (float) options->frame_rate : 0;
  if (training_data->spec.step > 0 &&
      !graft_frame_buckets_make(options->frame_buckets, options->frames, training_data->spec.step,
                                &settings.lengths, error))
    return FALSE;
  if (training_data->prior != NULL &&
      !graft_collection_arrange(training_data->prior, settings, error))
    return FALSE;
  settings.prompt = options->prompt;
  settings.trigger = options->trigger;
  settings.hold_out = options->hold_out;
  if (!graft_collection_arrange(training_data->main, settings, error))
    return FALSE;
  if (options->masking == GRAFT_MASKING_ON && !has_masks)
    return graft_refuse(error, _("--masked-loss is on, but no picture has a mask. Put "
                                 "NAME-masklabel.png beside them, or set --masks to a folder."));
  if (options->masking == GRAFT_MASKING_AUTO && options->masks != NULL && !has_masks &&
      !options->resume)
    return graft_refuse(error,
                        _("No mask in “%s” has the name of an image. Name each mask as its image, "
                          "or leave out --masks."),
                        options->masks);
  if (options->masking == GRAFT_MASKING_AUTO && has_masks)
    options->masking = GRAFT_MASKING_ON;
  options->hold_out = training_data->main->held_out;
  return options->epochs == 0 || count_steps(training_data->main, options, error);
}

static gboolean
check_captions(const GraftCollection *collection, GError **error)
{
  for (guint i = 0; collection != NULL && i < collection->datasets->len; i++)
    if (!graft_dataset_check_syntax(collection->datasets->pdata[i], error))
      return FALSE;
  for (guint i = 0; collection != NULL && i < collection->items->len; i++) {
    const GraftItem *item = collection->items->pdata[i];

    for (char **line = item->lines; item->trigger == NULL && *line != NULL; line++)
      if (strstr(*line, GRAFT_TRIGGER_MARK) != NULL)
        return graft_refuse(error,
                            _("The caption of “%s” has “[trigger]”, but that image has no trigger "
                              "word. Set --trigger, or take it out of the caption."),
                            item->image->path);
  }
  return TRUE;
}

gboolean
graft_training_data_check(const GraftTrainingData *training_data, GError **error)
{
  const GraftCollection *prior = training_data->prior;

  for (guint i = 0; prior != NULL && i < prior->datasets->len; i++)
    if (!graft_dataset_check_text(prior->datasets->pdata[i], error))
      return FALSE;
  return graft_collection_check(training_data->main, error);
}

gboolean
graft_training_data_arrange(GraftTrainingData *training_data, GraftOptions *options, int multiple,
                            GError **error)
{
  /* A run that has begun goes on with the captions that it began with. */
  return graft_training_data_check(training_data, error) &&
         graft_training_data_lay_out(training_data, options, multiple, error) &&
         (options->resume || (check_captions(training_data->main, error) &&
                              check_captions(training_data->prior, error)));
}
