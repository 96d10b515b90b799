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
  GraftRunFolder *folder = data;

  g_clear_pointer(&folder->concept, graft_concept_free);
  g_ptr_array_unref((GPtrArray *) folder->folders.others);
  g_free(folder);
}

/* Takes @concept. @named collects all folders of the run: one within another is not part of that
 * too. */
static GraftRunFolder *
run_folder_new(const char *key, GraftConcept *concept, gboolean ignores_masks, GPtrArray *named)
{
  GraftRunFolder folder = {key,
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
graft_list_run_folders(const GraftOptions *options, GraftClipForm form)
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
    GraftFolders *within = &((GraftRunFolder *) folders->pdata[i])->folders;

    within->form = form;
    within->encoding = g_intern_string(options->text_encoding);
    if (form.chunk_actions > 0)
      within->choice = (GraftRobotChoice){
        g_intern_string(options->cameras), g_intern_string(options->state_columns),
        g_intern_string(options->action_columns), options->relative_actions};
  }
  return folders;
}

static GraftCollection *
new_collection(GraftSupplier supplier)
{
  GraftCollection *collection = graft_collection_new();

  if (supplier.lends)
    g_ptr_array_set_free_func(collection->datasets, NULL);
  return collection;
}

static gboolean
complete_prior(GraftCollection *prior, const GraftOptions *options, GError **error)
{
  guint given = prior->items->len, usual = given > 0 ? given : USUAL_CLASS_COUNT;
  guint wanted = options->class_count != GRAFT_AUTO ? (guint) options->class_count : usual;

  if (options->class_prompt != NULL)
    graft_collection_add_drawn(prior, wanted - given);
  /* The second leaves the refusal to graft_gathering_check(), which knows the cause. */
  return prior->items->len > 0 ||
         (prior->datasets->len > 0 && !graft_dataset_check_text(prior->datasets->pdata[0], NULL)) ||
         graft_refuse(error,
                      _("There are no class pictures in “%s”. Correct --class-images, or set "
                        "--class-prompt so that the model draws them."),
                      options->class_images);
}

gboolean
graft_gathering_assemble(GraftGathering *gathering, const GraftOptions *options,
                         GraftSupplier supplier, GError **error)
{
  g_autoptr(GPtrArray) folders = graft_list_run_folders(options, gathering->form);
  guint most = options->class_count != GRAFT_AUTO ? (guint) options->class_count : G_MAXUINT;

  if (!graft_options_name_pictures(options))
    return graft_refuse(error, _("No pictures are chosen. Set --images to their folder."));
  if (gathering->form.chunk_actions > 0 && (folders->len > 1 || options->class_prompt != NULL))
    return graft_refuse(error, _("A model of actions learns from one dataset. Leave out --concept "
                                 "and the class pictures, or merge the datasets with LeRobot."));
  gathering->main = new_collection(supplier);
  if (options->class_images != NULL || options->class_prompt != NULL)
    gathering->prior = new_collection(supplier);
  for (guint i = 0; i < folders->len; i++) {
    GraftRunFolder *folder = folders->pdata[i];
    gboolean is_class = graft_run_folder_is_for_class(folder);
    GraftDataset *dataset = NULL;

    if (!supplier.supply(folder, supplier.data, &dataset, error))
      return FALSE;
    if (dataset != NULL)
      graft_collection_add(is_class ? gathering->prior : gathering->main,
                           g_steal_pointer(&folder->concept), dataset, is_class ? most : G_MAXUINT);
  }
  return gathering->prior == NULL || complete_prior(gathering->prior, options, error);
}

/* The scripts of diffusers make the folder of class pictures, so their commands name one that does
 * not exist. */
static gboolean
scan_folder(const GraftRunFolder *folder, gconstpointer progress, GraftDataset **dataset,
            GError **error)
{
  if (graft_run_folder_is_for_class(folder) &&
      !g_file_test(folder->folders.images, G_FILE_TEST_EXISTS))
    return TRUE;
  if (graft_run_folder_is_for_class(folder) &&
      !graft_check_image_folder(folder->folders.images, "--class-images", error))
    return FALSE;
  *dataset = graft_dataset_scan_folders(folder->folders, progress, error);
  return *dataset != NULL;
}

gboolean
graft_gathering_scan(GraftGathering *gathering, const GraftOptions *options,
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
  return graft_gathering_assemble(gathering, options,
                                  (GraftSupplier){scan_folder, progress, .lends = FALSE}, error);
}

static gboolean
holds_for_any(const GraftGathering *gathering, gboolean (*holds)(const GraftDataset *dataset))
{
  const GraftCollection *both[] = {gathering->main, gathering->prior};

  for (gsize c = 0; c < G_N_ELEMENTS(both); c++)
    for (guint i = 0; both[c] != NULL && i < both[c]->datasets->len; i++)
      if (holds(both[c]->datasets->pdata[i]))
        return TRUE;
  return FALSE;
}

gboolean
graft_gathering_skips_videos(const GraftGathering *gathering)
{
  return holds_for_any(gathering, graft_dataset_skips_videos);
}

gboolean
graft_gathering_adapt(GraftGathering *gathering, const GraftOptions *options, GraftClipForm form,
                      const GraftProgress *progress, GError **error)
{
  gboolean is_new = gathering->form.step == 0 && form.step > 0;

  gathering->form = form;
  if (!is_new || (form.chunk_actions == 0 && !graft_gathering_skips_videos(gathering) &&
                  !holds_for_any(gathering, graft_dataset_has_animations)))
    return TRUE;
  graft_gathering_clear(gathering);
  return graft_gathering_scan(gathering, options, progress, error);
}

static const GraftPicture *
find_larger(const GraftCollection *collection, const GraftPicture *largest)
{
  for (guint i = 0; collection != NULL && i < collection->items->len; i++) {
    const GraftPicture *picture = ((const GraftItem *) collection->items->pdata[i])->picture;

    if (largest == NULL || graft_size_pixels(picture->size) > graft_size_pixels(largest->size))
      largest = picture;
  }
  return largest;
}

const GraftPicture *
graft_gathering_find_largest(const GraftGathering *gathering)
{
  return find_larger(gathering->prior, find_larger(gathering->main, NULL));
}

void
graft_gathering_clear(GraftGathering *gathering)
{
  g_clear_pointer(&gathering->main, graft_collection_free);
  g_clear_pointer(&gathering->prior, graft_collection_free);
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
graft_options_settle_resolution(GraftOptions *options, int usual)
{
  GraftResolutions resolutions = list_resolutions(options, usual);

  if (options->resolution == GRAFT_AUTO)
    options->resolution = resolutions.sides[resolutions.count - 1];
}

gboolean
graft_options_settle_clips(GraftOptions *options, GraftClipForm form, GError **error)
{
  int step = form.chunk_frames > 0 ? form.chunk_frames : form.step;
  int least = form.chunk_frames + 1;

  if (form.step == 0) {
    options->frames = GRAFT_AUTO;
    options->frame_rate = GRAFT_AUTO;
    return TRUE;
  }
  if (options->frames == GRAFT_AUTO)
    options->frames = form.frames;
  if (options->frame_rate == GRAFT_AUTO)
    options->frame_rate = form.rate;
  if (form.chunk_actions > 0 && options->frames > form.frames)
    return graft_refuse(error, _("This model takes at most %d frames. Lower --frames."),
                        form.frames);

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
  g_autoptr(GraftDealer) dealer =
    graft_dealer_new(collection, graft_options_global_batch(options), options->seed);
  gint64 steps =
    graft_divide_up((gint64) options->epochs * graft_dealer_length(dealer), options->accumulate);
  int most = (int) graft_option_find("steps", NULL)->range.most;

  if (steps > most)
    return graft_refuse(error, _("--epochs %d comes to more than %d steps. Lower it."),
                        options->epochs, most);
  options->steps = (int) steps;
  return TRUE;
}

gboolean
graft_gathering_lay_out(GraftGathering *gathering, GraftOptions *options, int multiple,
                        GError **error)
{
  GraftCuration curation = {.splits_lines = options->caption_lines == GRAFT_LINES_VARIANTS,
                            .takes_first_line = options->caption_lines == GRAFT_LINES_FIRST,
                            .resolutions = list_resolutions(options, options->resolution),
                            .multiple = multiple,
                            .prompt = options->class_prompt,
                            .seed = options->seed};
  gboolean has_masks = graft_collection_has_masks(gathering->main);

  curation.instruction = options->instruction_template;
  curation.rate = options->retime ? (float) options->frame_rate : 0;
  if (gathering->form.step > 0 &&
      !graft_frame_buckets_make(options->frame_buckets, options->frames, gathering->form.step,
                                &curation.lengths, error))
    return FALSE;
  if (gathering->prior != NULL && !graft_collection_arrange(gathering->prior, curation, error))
    return FALSE;
  curation.prompt = options->prompt;
  curation.trigger = options->trigger;
  curation.hold_out = options->hold_out;
  if (!graft_collection_arrange(gathering->main, curation, error))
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
  options->hold_out = gathering->main->held_out;
  return options->epochs == 0 || count_steps(gathering->main, options, error);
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
                            item->picture->path);
  }
  return TRUE;
}

gboolean
graft_gathering_check(const GraftGathering *gathering, GError **error)
{
  const GraftCollection *prior = gathering->prior;

  for (guint i = 0; prior != NULL && i < prior->datasets->len; i++)
    if (!graft_dataset_check_text(prior->datasets->pdata[i], error))
      return FALSE;
  return graft_collection_check(gathering->main, error);
}

gboolean
graft_gathering_arrange(GraftGathering *gathering, GraftOptions *options, int multiple,
                        GError **error)
{
  /* A run that has begun goes on with the captions that it began with. */
  return graft_gathering_check(gathering, error) &&
         graft_gathering_lay_out(gathering, options, multiple, error) &&
         (options->resume ||
          (check_captions(gathering->main, error) && check_captions(gathering->prior, error)));
}
