#include "options/dataset-folders.h"

gboolean
graft_options_has_dataset(const GraftOptions *options)
{
  return options->images != NULL || graft_options_have_concept(options, FALSE);
}

gboolean
graft_options_check_dataset(const GraftOptions *options, GError **error)
{
  return graft_options_has_dataset(options) ||
         graft_refuse_option(error, "images",
                             _("No dataset is chosen. Set --images to its folder."));
}

static void
name_folders(const GraftConcept *concept, GPtrArray *named)
{
  g_ptr_array_add(named, g_strdup(concept->images));
  g_ptr_array_add(named, g_strdup(concept->masks));
  g_ptr_array_add(named, g_strdup(concept->reference_images));
  for (char **more = concept->more_references; more != NULL && *more != NULL; more++)
    g_ptr_array_add(named, g_strdup(*more));
}

/* Adds the folders of those that are switched off to @unused, unless that is NULL. */
static GPtrArray *
list_concepts(const GraftOptions *options, GPtrArray *unused)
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
  for (char **line = options->concepts; *line != NULL; line++) { /* validated when it was set */
    g_autoptr(GraftConcept) concept = graft_concept_parse(*line, NULL, NULL);

    if (!concept->is_off)
      g_ptr_array_add(concepts, g_steal_pointer(&concept));
    else if (unused != NULL)
      name_folders(concept, unused);
  }
  return concepts;
}

GPtrArray *
graft_list_concepts(const GraftOptions *options)
{
  return list_concepts(options, NULL);
}

static void
dataset_folder_free(gpointer data)
{
  GraftDatasetFolder *folder = data;

  g_clear_pointer(&folder->concept, graft_concept_free);
  g_ptr_array_unref((GPtrArray *) folder->folders.others);
  g_free(folder);
}

/* Takes @concept. @named collects all folders of the run, so that one that lies within another is
 * not scanned twice. */
static GraftDatasetFolder *
dataset_folder_new(const char *key, GraftConcept *concept, gboolean ignores_masks, GPtrArray *named)
{
  GraftDatasetFolder folder = {key,
                               concept,
                               {concept->images, concept->reference_images, concept->masks,
                                ignores_masks || concept->is_regularisation, g_ptr_array_ref(named),
                                .is_flat = concept->is_flat,
                                .more_references = concept->more_references,
                                .captions = concept->captions}};

  name_folders(concept, named);
  return g_memdup2(&folder, sizeof folder);
}

GPtrArray *
graft_list_dataset_folders(const GraftOptions *options, GraftVideoSpec spec)
{
  g_autoptr(GPtrArray) named = g_ptr_array_new_with_free_func(g_free);
  g_autoptr(GPtrArray) concepts = list_concepts(options, named);
  GPtrArray *folders = g_ptr_array_new_with_free_func(dataset_folder_free);
  gboolean ignores_masks =
    options->masking == GRAFT_MASKING_OFF || options->masking == GRAFT_MASKING_ALPHA;

  g_ptr_array_set_free_func(concepts, NULL);
  for (guint i = 0; i < concepts->len; i++)
    g_ptr_array_add(folders,
                    dataset_folder_new(i == 0 && options->images != NULL ? "images" : "concept",
                                       concepts->pdata[i], ignores_masks, named));
  if (options->class_images != NULL) {
    GraftConcept *concept = graft_concept_new(options->class_images);

    concept->prompt = g_strdup(options->class_prompt);
    concept->is_regularisation = TRUE;
    g_ptr_array_add(folders, dataset_folder_new("class-images", concept, ignores_masks, named));
  }
  GRAFT_FOR_EACH (GraftDatasetFolder, folder, folders) {
    GraftFolders *scan = &folder->folders;

    scan->spec = spec;
    scan->encoding = g_intern_string(options->text_encoding);
    scan->choice = (GraftColumnChoice){
      g_intern_string(options->cameras), g_intern_string(options->state_columns),
      g_intern_string(options->action_columns), options->relative_actions};
  }
  return folders;
}

/* The list was validated when it was set. */
GraftResolutions
graft_options_list_resolutions(const GraftOptions *options, int fallback)
{
  GraftResolutions resolutions = {0};

  if (options->resolutions != NULL)
    graft_resolutions_parse(options->resolutions, &resolutions, NULL);
  return resolutions.count > 0 ? resolutions : (GraftResolutions){1, {fallback}};
}

void
graft_options_resolve_resolution(GraftOptions *options, int fallback)
{
  GraftResolutions resolutions = graft_options_list_resolutions(options, fallback);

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
  if (spec.chunk_frames > 0 && options->frames > spec.frames)
    return graft_refuse_option(
      error, "frames", _("This model takes at most %d frames. Lower --frames."), spec.frames);

  int below = MAX(options->frames - (options->frames - 1) % step, least);
  return options->frames == below ||
         graft_refuse_option(
           error, "frames",
           _("This model needs --frames to be one more than a multiple of %d, such as "
             "%d or %d."),
           step, below, below + step);
}
