/* What a person should know of a run that can go ahead. */
#include "train/setup.h"

#include "train/advice.h"
#include "train/optimiser.h"
#include "train/pick.h"
#include "train/prior.h"

#include <math.h>

#define MAX_NAMED_FILES 10
#define MAX_ENLARGEMENT 4

static void
warn_of_skipped(const GraftDataset *dataset, GPtrArray *warnings)
{
  guint count = 0;

  for (guint i = 0; i < dataset->skipped->len; i++) {
    const GraftSkipped *skipped = dataset->skipped->pdata[i];

    if (skipped->damaged && ++count <= MAX_NAMED_FILES)
      g_ptr_array_add(warnings,
                      g_strdup_printf(_("“%s” is skipped: %s"), skipped->path, skipped->reason));
  }
  if (count > MAX_NAMED_FILES)
    g_ptr_array_add(
      warnings,
      g_strdup_printf(_("Pictures skipped in all: %u. “graft-cli dataset” lists them."), count));
}

static void
warn_of_captions(const GraftSetup *setup, GPtrArray *warnings)
{
  const GraftModel *model = setup->model;
  const GPtrArray *items = setup->pictures.main->items;
  const GraftPicture *first_bare = NULL, *first_long = NULL, *first_split = NULL;
  guint bare = 0, too_long = 0, split = 0;

  for (guint i = 0; i < items->len; i++) {
    const GraftItem *item = items->pdata[i];
    int wanted = 0, n_lines = (int) g_strv_length(item->lines);

    for (int line = 0; line < n_lines; line++) {
      g_autofree char *caption =
        graft_item_caption(item, (GraftWording){line, GRAFT_NO_SHUFFLE}, setup->options);
      g_auto(GraftTokens) tokens = model->family->tokenize(model, caption);

      wanted = MAX(wanted, tokens.wanted);
    }
    if (item->lines[0][0] == '\0' && item->trigger == NULL && bare++ == 0)
      first_bare = item->picture;
    if (wanted > model->text.max_tokens && too_long++ == 0)
      first_long = item->picture;
    if (strchr(item->lines[0], '\n') != NULL && split++ == 0)
      first_split = item->picture;
  }
  if (first_split != NULL)
    g_ptr_array_add(
      warnings, g_strdup_printf(
                  _("Captions of several lines, each taken as one text: %u, such as that of “%s”. "
                    "If the lines are alternatives, set --caption-lines variants."),
                  split, first_split->path));
  if (first_bare != NULL)
    g_ptr_array_add(warnings, g_strdup_printf(_("Pictures without a caption: %u, such as “%s”. Add "
                                                ".txt files, or set --prompt or --trigger."),
                                              bare, first_bare->path));
  if (first_long != NULL)
    g_ptr_array_add(
      warnings,
      g_strdup_printf(_("Captions that are cut off at %d tokens: %u, such as that of “%s”."),
                      model->text.max_tokens, too_long, first_long->path));
}

static double
aspect(const GraftPicture *picture)
{
  return (double) picture->size.width / picture->size.height;
}

static void
warn_of_pairs(const GraftDataset *dataset, GPtrArray *warnings)
{
  const GraftPicture *first = NULL;
  guint unlike = 0;

  for (guint i = 0; i < dataset->pictures->len; i++) {
    const GraftPicture *picture = dataset->pictures->pdata[i];

    for (int r = 0; r < picture->n_references; r++)
      if (fabs(log(aspect(picture->references[r]) / aspect(picture))) > 0.1 && unlike++ == 0)
        first = picture->references[r];
  }
  if (first != NULL)
    g_ptr_array_add(
      warnings, g_strdup_printf(
                  _("Source pictures that are cropped to their target’s shape: %u, such as “%s”."),
                  unlike, first->path));
  for (guint i = 0; dataset->sources != NULL && i < dataset->skipped->len; i++) {
    const GraftSkipped *skipped = dataset->skipped->pdata[i];

    if (skipped->unused) {
      g_ptr_array_add(warnings,
                      g_strdup_printf(_("Some source pictures are not used, such as “%s”. "
                                        "“graft-cli dataset” lists them."),
                                      skipped->path));
      break;
    }
  }
}

static void
warn_of_masks(const GraftSetup *setup, GPtrArray *warnings)
{
  const GPtrArray *items = setup->pictures.main->items;
  const GraftPicture *first = NULL;
  guint bare = 0;

  for (guint i = 0; setup->options->masking == GRAFT_MASKING_ON && i < items->len; i++) {
    const GraftPicture *picture = ((const GraftItem *) items->pdata[i])->picture;

    if (picture->mask == NULL && bare++ == 0)
      first = picture;
  }
  if (first != NULL)
    g_ptr_array_add(
      warnings,
      g_strdup_printf(_("Pictures without a mask, which count as a whole: %u, such as “%s”."), bare,
                      first->path));
}

static void
warn_of_sizes(const GraftCollection *collection, GPtrArray *warnings)
{
  const GraftPicture *first = NULL;
  guint tiny = 0;

  for (guint i = 0; i < collection->items->len; i++) {
    const GraftItem *item = collection->items->pdata[i];
    GraftSize size = item->picture->size, bucket = graft_item_bucket(item);

    if ((size.width * MAX_ENLARGEMENT < bucket.width ||
         size.height * MAX_ENLARGEMENT < bucket.height) &&
        tiny++ == 0)
      first = item->picture;
  }
  if (first != NULL)
    g_ptr_array_add(
      warnings,
      g_strdup_printf(
        _("Pictures that are enlarged more than %d times, and so teach blur: %u, such as “%s”."),
        MAX_ENLARGEMENT, tiny, first->path));
}

static void
warn_of_prior(const GraftSetup *setup, const GraftCollection *prior, GPtrArray *warnings)
{
  guint missing = graft_prior_count_missing(setup), bare = 0;

  for (guint i = 0; i < prior->datasets->len; i++)
    warn_of_skipped(prior->datasets->pdata[i], warnings);
  for (guint i = 0; i < prior->items->len; i++)
    bare += ((const GraftItem *) prior->items->pdata[i])->lines[0][0] == '\0';
  if (bare > 0)
    g_ptr_array_add(
      warnings,
      g_strdup_printf(_("Class pictures without a caption: %u. Set --class-prompt."), bare));
  if (missing > 0)
    g_ptr_array_add(
      warnings, g_strdup_printf(
                  _("Class pictures that the model draws first: %u. Later runs can take them with "
                    "--class-images, from the run folder’s “class-images”."),
                  missing));
}

static void
warn_of_episodes(const GraftSetup *setup, const GraftRobot *robot, GPtrArray *warnings)
{
  const GraftOptions *options = setup->options;
  g_autofree char *statistics = graft_robot_write_statistics(robot);

  if (robot->has_splits)
    g_ptr_array_add(warnings,
                    g_strdup(_("The dataset has several splits, and all are trained on. To keep "
                               "one for testing, divide the dataset with LeRobot.")));
  if (options->init_lora != NULL && !options->resume &&
      g_strcmp0(statistics, setup->extras.statistics) != 0)
    g_ptr_array_add(
      warnings, g_strdup(_("States and actions are scaled by this dataset’s statistics. Where "
                           "--init-lora had others, its actions are off until it has adjusted.")));
}

static void
warn_of_pictures(const GraftSetup *setup, GPtrArray *warnings)
{
  const GraftCollection *main = setup->pictures.main, *prior = setup->pictures.prior;

  for (guint i = 0; i < main->datasets->len; i++) {
    warn_of_skipped(main->datasets->pdata[i], warnings);
    warn_of_pairs(main->datasets->pdata[i], warnings);
  }
  if (prior != NULL)
    warn_of_prior(setup, prior, warnings);
  if (main->robot != NULL)
    warn_of_episodes(setup, main->robot, warnings);
  warn_of_sizes(main, warnings);
  warn_of_masks(setup, warnings);
  if (setup->options->masks != NULL && setup->options->masking == GRAFT_MASKING_AUTO)
    g_ptr_array_add(
      warnings,
      g_strdup_printf(_("No mask in “%s” has the name of a picture, so the loss is not masked."),
                      setup->options->masks));
  if (setup->knows_captions)
    warn_of_captions(setup, warnings);
}

static void
add_adapter_warnings(const GraftSetup *setup, GPtrArray *warnings)
{
  g_autoptr(GStrvBuilder) builder = g_strv_builder_new();

  graft_adapter_warnings(setup, builder);

  g_auto(GStrv) texts = g_strv_builder_end(builder);
  for (char **text = texts; *text != NULL; text++)
    g_ptr_array_add(warnings, g_strdup(*text));
  if (setup->options->train_text_encoder && setup->given->cache_text == GRAFT_TOGGLE_ON)
    g_ptr_array_add(
      warnings,
      g_strdup(_("A text encoder that is trained cannot be cached, so --cache-text is off.")));
}

GStrv
graft_setup_warnings(const GraftSetup *setup)
{
  GPtrArray *warnings = g_ptr_array_new();
  char *proposal = graft_setup_propose(setup);

  graft_device_add_warnings(setup->device, warnings);
  if (setup->pictures.main != NULL)
    warn_of_pictures(setup, warnings);
  else if (setup->options->epochs > 0)
    g_ptr_array_add(
      warnings,
      g_strdup_printf(_("Without pictures, --epochs cannot be counted, so this is for %d steps."),
                      setup->options->steps));
  add_adapter_warnings(setup, warnings);
  graft_advise_of_ignored(setup->given, setup->model, warnings);
  for (guint i = 0; i < setup->extras.notices->len; i++)
    g_ptr_array_add(warnings, g_strdup(setup->extras.notices->pdata[i]));
  if (setup->model->distilled != NULL && setup->extras.training == NULL)
    g_ptr_array_add(
      warnings,
      g_strdup_printf(_("%s is made to draw in few steps, and training soon undoes that. "
                        "Train on %s instead: its LoRAs work on this model too. If it is not "
                        "distilled, set --distilled off."),
                      setup->model->title, setup->model->distilled));
  if (setup->device->card < 0 && setup->given->device == GRAFT_DEVICE_AUTO &&
      setup->given->vram != GRAFT_AUTO)
    g_ptr_array_add(warnings, g_strdup(_("There is no graphics card, so --vram has no effect. To "
                                         "plan for one, add --device cuda.")));
  if (setup->options->warmup >= setup->options->steps)
    g_ptr_array_add(
      warnings,
      g_strdup(
        _("The warm-up is as long as the run, so the learning rate never reaches its value.")));
  if (setup->forecast.fits && setup->forecast.ram.total > setup->forecast.ram.free)
    g_ptr_array_add(
      warnings,
      g_strdup(
        _("The model does not fit in free memory, so each step reads part of it from disk.")));
  if (proposal != NULL)
    g_ptr_array_add(warnings, proposal);
  g_ptr_array_add(warnings, NULL);
  return (GStrv) g_ptr_array_free(warnings, FALSE);
}
