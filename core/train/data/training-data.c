#include "train/data/training-data.h"

#include "base/file.h"
#include "base/saved-path.h"
#include "base/size.h"
#include "dataset/batch-sampler.h"
#include "dataset/caption.h"

#define DEFAULT_CLASS_COUNT 100

static GraftCollection *
new_collection(GraftDatasetProvider provider)
{
  GraftCollection *collection = graft_collection_new();

  if (provider.keeps_ownership)
    g_ptr_array_set_free_func(collection->datasets, NULL);
  return collection;
}

static gboolean
add_generated(GraftCollection *regularisation, const GraftOptions *options, GError **error)
{
  guint given = regularisation->items->len, fallback = given > 0 ? given : DEFAULT_CLASS_COUNT;
  guint wanted = options->class_count != GRAFT_AUTO ? (guint) options->class_count : fallback;

  if (options->class_prompt != NULL)
    graft_collection_add_generated(regularisation, wanted - given);
  /* The second leaves the refusal to graft_training_data_check(), which knows the cause. */
  return regularisation->items->len > 0 ||
         (regularisation->datasets->len > 0 &&
          !graft_dataset_check_text(regularisation->datasets->pdata[0], NULL)) ||
         graft_refuse_option(
           error, "class-images",
           _("There are no regularisation images in “%s”. Correct --class-images, or set "
             "--class-prompt so that the model generates them."),
           regularisation->concepts->len > 0
             ? ((GraftConcept *) regularisation->concepts->pdata[0])->images
             : options->class_images);
}

gboolean
graft_training_data_assemble(GraftTrainingData *self, const GraftOptions *options,
                             GraftDatasetProvider provider, GError **error)
{
  g_autoptr(GPtrArray) folders = graft_list_dataset_folders(options, self->spec);
  const GraftDatasetFormat *format = graft_dataset_format_find(self->spec, NULL);
  guint most = options->class_count != GRAFT_AUTO ? (guint) options->class_count : G_MAXUINT;

  if (!graft_options_check_dataset(options, error))
    return FALSE;
  if (format != NULL && (folders->len > 1 || options->class_prompt != NULL))
    return graft_refuse_option(
      error, folders->len > 1 ? ((GraftDatasetFolder *) folders->pdata[1])->key : "class-prompt",
      "%s", _(format->cannot_combine));
  self->main = new_collection(provider);
  if (graft_options_have_regularisation(options))
    self->regularisation = new_collection(provider);
  GRAFT_FOR_EACH (GraftDatasetFolder, folder, folders) {
    GraftCollection *collection =
      folder->concept->is_regularisation ? self->regularisation : self->main;
    GraftDataset *dataset = NULL;

    g_assert(collection != NULL);
    if (!provider.supply(folder, provider.data, &dataset, error))
      return FALSE;
    if (dataset != NULL)
      graft_collection_add(collection, g_steal_pointer(&folder->concept), dataset,
                           collection != self->main ? most - collection->items->len : G_MAXUINT);
  }
  return self->regularisation == NULL || add_generated(self->regularisation, options, error);
}

typedef struct {
  const GraftProgress *progress;
  GArray **strays; /* found for the first folder, and the same for all */
} Scanning;

/* The scripts of diffusers make the folder of class images, so their commands name one that does
 * not exist. */
static gboolean
scan_folder(const GraftDatasetFolder *folder, gconstpointer data, GraftDataset **dataset,
            GError **error)
{
  const Scanning *scanning = data;
  GraftFolders folders = folder->folders;
  gboolean is_class_images = g_str_equal(folder->key, "class-images");

  if (is_class_images && !g_file_test(folder->folders.images, G_FILE_TEST_EXISTS))
    return TRUE;
  if (is_class_images && !graft_check_image_folder(folder->folders.images, "class-images", error))
    return FALSE;
  if (*scanning->strays == NULL)
    *scanning->strays = graft_strays_find(folders.others);
  folders.strays = *scanning->strays;
  *dataset = graft_dataset_scan(folders, scanning->progress, error);
  return *dataset != NULL;
}

gboolean
graft_training_data_scan(GraftTrainingData *self, const GraftOptions *options,
                         const GraftProgress *progress, GError **error)
{
  g_autoptr(GPtrArray) concepts = graft_list_concepts(options);
  g_autoptr(GArray) strays = NULL;

  if (options->text_encoding != NULL && !graft_encoding_exists(options->text_encoding))
    return graft_refuse_option(
      error, "text-encoding",
      _("There is no encoding “%s”. Set --text-encoding to a name that “iconv --list” prints."),
      options->text_encoding);
  for (guint i = options->images != NULL; i < concepts->len; i++) { /* before any long scan */
    const char *images = ((const GraftConcept *) concepts->pdata[i])->images;

    if (!graft_check_image_folder(images, "concept", error))
      return FALSE;
  }
  return graft_training_data_assemble(
    self, options,
    (GraftDatasetProvider){scan_folder, &(Scanning){progress, &strays}, .keeps_ownership = FALSE},
    error);
}

static gboolean
holds_for_any(const GraftTrainingData *self, gboolean (*holds)(const GraftDataset *dataset))
{
  GRAFT_FOR_COLLECTIONS (collection, self)
    GRAFT_FOR_EACH (const GraftDataset, dataset, collection->datasets)
      if (holds(dataset))
        return TRUE;
  return FALSE;
}

gboolean
graft_training_data_skips_videos(const GraftTrainingData *self)
{
  return holds_for_any(self, graft_dataset_skips_videos);
}

gboolean
graft_training_data_rescan(GraftTrainingData *self, const GraftOptions *options,
                           GraftVideoSpec spec, const GraftProgress *progress, GError **error)
{
  gboolean is_new = self->spec.step == 0 && spec.step > 0;

  self->spec = spec;
  if (!is_new ||
      (graft_dataset_format_find(spec, NULL) == NULL && !graft_training_data_skips_videos(self) &&
       !holds_for_any(self, graft_dataset_has_animations)))
    return TRUE;
  graft_training_data_clear(self);
  return graft_training_data_scan(self, options, progress, error);
}

const GraftImageFile *
graft_training_data_find_largest(const GraftTrainingData *self)
{
  const GraftImageFile *largest = NULL;

  GRAFT_FOR_COLLECTIONS (collection, self)
    GRAFT_FOR_EACH (const GraftItem, item, collection->items)
      if (largest == NULL ||
          graft_size_pixels(item->image->size) > graft_size_pixels(largest->size))
        largest = item->image;
  return largest;
}

static void
relocate_image(GraftImageFile *image, const char *from, const char *to)
{
  if (g_path_is_absolute(image->path))
    graft_path_follow(&image->path, from, to);
  if (image->mask != NULL)
    relocate_image(image->mask, from, to);
  for (int i = 0; i < image->n_references; i++)
    relocate_image(image->references[i], from, to);
}

void
graft_training_data_relocate(const GraftTrainingData *self, const char *from, const char *to)
{
  GRAFT_FOR_COLLECTIONS (collection, self)
    GRAFT_FOR_EACH (const GraftItem, item, collection->items)
      relocate_image((GraftImageFile *) item->image, from, to);
}

void
graft_training_data_clear(GraftTrainingData *self)
{
  g_clear_pointer(&self->main, graft_collection_free);
  g_clear_pointer(&self->regularisation, graft_collection_free);
}

static gint64
steps_of(const GraftOptions *options, int epochs)
{
  return graft_divide_up(epochs * options->epoch_batches, options->accumulate);
}

/* Turns what is given in epochs into steps. */
static gboolean
count_steps(const GraftCollection *collection, GraftOptions *options, GError **error)
{
  if (options->epochs == 0 && options->checkpoint_epochs == 0 && options->sample_epochs == 0 &&
      options->validate_epochs == 0)
    return TRUE;

  g_autoptr(GraftBatchSampler) batch_sampler =
    graft_batch_sampler_new(collection, graft_options_global_batch(options), options->seed);
  int most = (int) graft_option_find("steps", NULL)->range.most;

  options->epoch_batches = (gint64) graft_batch_sampler_length(batch_sampler);
  if (steps_of(options, options->epochs) > most)
    return graft_refuse_option(error, "epochs",
                               _("--epochs %d comes to more than %d steps. Lower it."),
                               options->epochs, most);
  for (const GraftOption *option = graft_option_table; option->key != NULL; option++) {
    const GraftOption *other = graft_option_in_epochs(option);
    int epochs = other != NULL ? G_STRUCT_MEMBER(int, options, other->offset) : 0;

    if (epochs > 0)
      G_STRUCT_MEMBER(int, options, option->offset) = (int) MIN(steps_of(options, epochs), most);
  }
  return TRUE;
}

gboolean
graft_training_data_prepare(GraftTrainingData *self, GraftOptions *options, int multiple,
                            GError **error)
{
  GraftCollectionSettings settings = {
    .splits_lines = options->caption_lines == GRAFT_LINES_VARIANTS,
    .takes_first_line = options->caption_lines == GRAFT_LINES_FIRST,
    .resolutions = graft_options_list_resolutions(options, options->resolution),
    .multiple = multiple,
    .prompt = options->class_prompt,
    .seed = options->seed};
  gboolean has_masks = graft_collection_has_masks(self->main);

  settings.instruction = options->instruction_template;
  settings.rate = options->retime ? (float) options->frame_rate : 0;
  if (self->spec.step > 0 && !graft_frame_buckets_make(options->frame_buckets, options->frames,
                                                       self->spec.step, &settings.lengths, error))
    return FALSE;
  if (self->regularisation != NULL &&
      !graft_collection_prepare(self->regularisation, settings, error))
    return FALSE;
  settings.prompt = options->prompt;
  settings.trigger = options->trigger;
  settings.hold_out = options->hold_out;
  if (!graft_collection_prepare(self->main, settings, error))
    return FALSE;
  if (options->masking == GRAFT_MASKING_ON && !has_masks)
    return graft_refuse_option(error, "masked-loss",
                               _("--masked-loss is on, but no image has a mask. Put "
                                 "NAME-masklabel.png beside them, or set --masks to a folder."));
  if (options->masking == GRAFT_MASKING_AUTO && options->masks != NULL && !has_masks &&
      !options->resume)
    return graft_refuse_option(
      error, "masks",
      _("No mask in “%s” has the name of an image. Name each mask as its image, "
        "or leave out --masks."),
      options->masks);
  if (options->masking == GRAFT_MASKING_AUTO && has_masks)
    options->masking = GRAFT_MASKING_ON;
  options->hold_out = self->main->held_out;
  return count_steps(self->main, options, error);
}

static gboolean
check_captions(const GraftCollection *collection, GError **error)
{
  GRAFT_FOR_EACH (const GraftDataset, dataset, collection->datasets)
    if (!graft_dataset_check_syntax(dataset, error))
      return FALSE;
  GRAFT_FOR_EACH (const GraftItem, item, collection->items)
    for (char **line = item->lines; item->trigger == NULL && *line != NULL; line++)
      if (strstr(*line, GRAFT_TRIGGER_MARK) != NULL)
        return graft_refuse_option(
          error, "trigger",
          _("The caption of “%s” has “[trigger]”, but that image has no trigger "
            "word. Set --trigger, or take it out of the caption."),
          item->image->path);
  return TRUE;
}

gboolean
graft_training_data_check(const GraftTrainingData *self, GError **error)
{
  const GraftCollection *regularisation = self->regularisation;

  for (guint i = 0; regularisation != NULL && i < regularisation->datasets->len; i++)
    if (!graft_dataset_check_text(regularisation->datasets->pdata[i], error))
      return FALSE;
  return graft_collection_check(self->main, error);
}

gboolean
graft_training_data_prepare_checked(GraftTrainingData *self, GraftOptions *options, int multiple,
                                    GError **error)
{
  if (!graft_training_data_check(self, error) ||
      !graft_training_data_prepare(self, options, multiple, error))
    return FALSE;
  GRAFT_FOR_COLLECTIONS (collection, self) /* a run that has begun keeps its captions */
    if (!options->resume && !check_captions(collection, error))
      return FALSE;
  return TRUE;
}
