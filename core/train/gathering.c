#include "train/gathering.h"

#include "base/size.h"
#include "dataset/dealer.h"

#define USUAL_CLASS_COUNT 100

typedef struct {
  const GraftOptions *options;
  GPtrArray *concepts; /* of the run's own pictures, as they are taken */
  GPtrArray *folders;  /* all that the run names: one within another is not part of that too */
  const GraftProgress *progress;
} Scan;

static gboolean
add_concept(const Scan *scan, GraftCollection *collection, GraftConcept *taken,
            gboolean ignores_masks, guint most, GError **error)
{
  g_autoptr(GraftConcept) concept = taken;
  GraftFolders folders = {concept->images, concept->reference_images, concept->masks, ignores_masks,
                          .others = scan->folders};
  GraftDataset *dataset = graft_dataset_scan_folders(folders, scan->progress, error);

  if (dataset != NULL)
    graft_collection_add(collection, g_steal_pointer(&concept), dataset, most);
  return dataset != NULL;
}

static gboolean
list_concepts(Scan *scan, GError **error)
{
  const GraftOptions *options = scan->options;

  if (options->images != NULL) {
    GraftConcept *first = graft_concept_new(options->images);

    first->reference_images = g_strdup(options->reference_images);
    first->masks = g_strdup(options->masks);
    first->prompt = g_strdup(options->prompt);
    first->repeats = options->repeats;
    g_ptr_array_add(scan->concepts, first);
  }
  for (char **line = options->concepts; *line != NULL; line++) {
    GraftConcept *concept = graft_concept_parse(*line, NULL, error);

    if (concept == NULL)
      return FALSE;
    g_ptr_array_add(scan->concepts, concept);
    if (!g_file_test(concept->images, G_FILE_TEST_IS_DIR))
      return graft_refuse(error, _("There is no folder “%s”. Correct that --concept."),
                          concept->images);
  }

  g_ptr_array_add(scan->folders, g_strdup(options->class_images));
  for (guint i = 0; i < scan->concepts->len; i++) {
    const GraftConcept *concept = scan->concepts->pdata[i];

    g_ptr_array_add(scan->folders, g_strdup(concept->images));
    g_ptr_array_add(scan->folders, g_strdup(concept->masks));
    g_ptr_array_add(scan->folders, g_strdup(concept->reference_images));
  }
  return TRUE;
}

static gboolean
scan_main(const Scan *scan, GraftCollection *collection, GError **error)
{
  gboolean ignores_masks =
    scan->options->masking == GRAFT_MASKING_OFF || scan->options->masking == GRAFT_MASKING_ALPHA;

  while (scan->concepts->len > 0)
    if (!add_concept(scan, collection, g_ptr_array_steal_index(scan->concepts, 0), ignores_masks,
                     G_MAXUINT, error))
      return FALSE;
  return TRUE;
}

/* The scripts of diffusers make the folder of class pictures, so their commands name one that does
 * not exist. */
static gboolean
scan_prior(const Scan *scan, GraftCollection *collection, GError **error)
{
  const GraftOptions *options = scan->options;
  guint most = options->class_count != GRAFT_AUTO ? (guint) options->class_count : G_MAXUINT;

  if (options->class_images != NULL && g_file_test(options->class_images, G_FILE_TEST_IS_DIR)) {
    GraftConcept *concept = graft_concept_new(options->class_images);

    concept->prompt = g_strdup(options->class_prompt);
    if (!add_concept(scan, collection, concept, TRUE, most, error))
      return FALSE;
  }

  guint given = collection->items->len, usual = given > 0 ? given : USUAL_CLASS_COUNT;
  if (options->class_prompt != NULL)
    graft_collection_add_drawn(collection, (most != G_MAXUINT ? most : usual) - given);
  return collection->items->len > 0 ||
         graft_refuse(error,
                      _("There are no class pictures in “%s”. Correct --class-images, or set "
                        "--class-prompt so that the model draws them."),
                      options->class_images);
}

gboolean
graft_gathering_scan(GraftGathering *gathering, const GraftOptions *options,
                     const GraftProgress *progress, GError **error)
{
  g_autoptr(GPtrArray) concepts =
    g_ptr_array_new_with_free_func((GDestroyNotify) graft_concept_free);
  g_autoptr(GPtrArray) folders = g_ptr_array_new_with_free_func(g_free);
  Scan scan = {options, concepts, folders, progress};

  if (!graft_options_name_pictures(options))
    return graft_refuse(error, _("No pictures are chosen. Set --images to their folder."));
  gathering->main = graft_collection_new();
  if (options->class_images != NULL || options->class_prompt != NULL)
    gathering->prior = graft_collection_new();
  return list_concepts(&scan, error) && scan_main(&scan, gathering->main, error) &&
         (gathering->prior == NULL || scan_prior(&scan, gathering->prior, error));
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

static gboolean
count_steps(const GraftCollection *collection, GraftOptions *options, GError **error)
{
  g_autoptr(GraftDealer) dealer = graft_dealer_new(collection, options->batch_size, options->seed);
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
graft_gathering_arrange(GraftGathering *gathering, GraftOptions *options, int multiple,
                        GError **error)
{
  GraftCuration curation = {.splits_lines = options->caption_lines == GRAFT_LINES_VARIANTS,
                            .resolutions = list_resolutions(options, options->resolution),
                            .multiple = multiple,
                            .prompt = options->class_prompt,
                            .seed = options->seed};
  gboolean has_masks = graft_collection_has_masks(gathering->main);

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
  if (options->masking == GRAFT_MASKING_AUTO && has_masks)
    options->masking = GRAFT_MASKING_ON;
  options->hold_out = gathering->main->held_out;
  return options->epochs == 0 || count_steps(gathering->main, options, error);
}
