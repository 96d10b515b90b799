/* What a person should know of a run that can go ahead. */
#include "train/setup.h"

#include "train/advice.h"

#include <math.h>

#define MAX_NAMED_FILES 10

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
  const GraftPicture *first_bare = NULL, *first_long = NULL;
  guint bare = 0, too_long = 0;

  for (guint i = 0; i < setup->dataset->pictures->len; i++) {
    const GraftPicture *picture = setup->dataset->pictures->pdata[i];

    g_auto(GraftTokens) tokens = model->family->tokenize(model, picture->caption);

    if (picture->caption[0] == '\0' && bare++ == 0)
      first_bare = picture;
    if (tokens.wanted > model->text.max_tokens && too_long++ == 0)
      first_long = picture;
  }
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

GStrv
graft_setup_warnings(const GraftSetup *setup)
{
  GPtrArray *warnings = g_ptr_array_new();
  char *proposal = graft_setup_propose(setup);

  graft_device_add_warnings(setup->device, warnings);
  if (setup->dataset != NULL) {
    warn_of_skipped(setup->dataset, warnings);
    warn_of_pairs(setup->dataset, warnings);
  }
  if (setup->dataset != NULL && setup->knows_captions)
    warn_of_captions(setup, warnings);
  graft_advise_of_ignored(setup->given, setup->model, warnings);
  for (guint i = 0; i < setup->extras.notices->len; i++)
    g_ptr_array_add(warnings, g_strdup(setup->extras.notices->pdata[i]));
  if (setup->model->distilled != NULL && setup->extras.training == NULL)
    g_ptr_array_add(
      warnings,
      g_strdup_printf(_("%s is distilled to draw in few steps, and training soon undoes that. "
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
