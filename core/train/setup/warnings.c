#include "train/setup/warnings.h"

#include "dataset/caption.h"
#include "train/class-images.h"
#include "train/data/augmentation.h"
#include "train/setup/adapter-warnings.h"
#include "train/setup/defaults.h"
#include "train/setup/prepare.h"

#define MAX_NAMED_FILES 10
#define MAX_UPSCALING 4
#define MAX_QUOTED 80 /* characters of a caption */

/* @format takes how many @paths there are, and then their names. */
#define WARN_OF_FILES(warnings, paths, format)                  \
  G_STMT_START                                                  \
  {                                                             \
    g_autofree char *names = graft_name_files(paths);           \
    if ((paths)->len > 0)                                       \
      graft_add_message(warnings, format, (paths)->len, names); \
  }                                                             \
  G_STMT_END

/* The same with the first path alone. */
#define WARN_OF_FIRST(warnings, paths, format)                                       \
  ((paths)->len > 0                                                                  \
     ? graft_add_message(warnings, format, (paths)->len, (char *) (paths)->pdata[0]) \
     : (void) 0)

static void
warn_of_unread(const GraftDataset *dataset, GPtrArray *warnings)
{
  g_autoptr(GPtrArray) captions = g_ptr_array_new(), containers = g_ptr_array_new();
  g_autoptr(GPtrArray) sharing = g_ptr_array_new(), of_runs = g_ptr_array_new();

  for (guint i = 0; i < dataset->skipped->len; i++) {
    const GraftSkipped *skipped = dataset->skipped->pdata[i];

    if (skipped->is_run_output)
      g_ptr_array_add(of_runs, skipped->path);
    if (skipped->is_caption || skipped->is_container)
      g_ptr_array_add(skipped->is_caption ? captions : containers, skipped->path);
  }
  for (guint i = 0; i < dataset->images->len; i++) {
    const GraftImageFile *image = dataset->images->pdata[i];

    if (image->shares_caption)
      g_ptr_array_add(sharing, image->path);
  }
  WARN_OF_FILES(warnings, captions,
                _("Caption files that are not used (%u): %s. An image takes one caption, from the "
                  ".txt file with its name or from a table called “metadata” or “captions”. Give "
                  "any other table as --concept \"DIR | captions=FILE\"."));
  WARN_OF_FILES(warnings, of_runs,
                _("Folders of images that seem to be a trainer’s, and are left out (%u): %s. "
                  "Rename any that you want to train on."));
  WARN_OF_FILES(warnings, containers,
                _("Archives and containers that are not read (%u): %s. Extract any images that "
                  "they hold."));
  WARN_OF_FILES(
    warnings, sharing,
    _("Images that share one caption file (%u): %s. Rename those that need their own."));
}

static void
warn_of_skipped(const GraftDataset *dataset, GPtrArray *warnings)
{
  guint count = 0;

  warn_of_unread(dataset, warnings);
  for (guint i = 0; i < dataset->skipped->len; i++) {
    const GraftSkipped *skipped = dataset->skipped->pdata[i];

    if (skipped->damaged && ++count <= MAX_NAMED_FILES)
      graft_add_message(warnings, _("“%s” is skipped: %s"), skipped->path, skipped->reason);
  }
  if (count > MAX_NAMED_FILES)
    graft_add_message(warnings, _("Images skipped in all: %u. “graft-cli dataset” lists them."),
                      count);
}

static void
warn_of_captions(const GraftSetup *setup, GPtrArray *warnings)
{
  const GraftModel *model = setup->model;
  const GPtrArray *items = setup->data.main->items;
  g_autoptr(GPtrArray) bare = g_ptr_array_new(), split = g_ptr_array_new(), cut = g_ptr_array_new();

  for (guint i = 0; i < items->len; i++) {
    const GraftItem *item = items->pdata[i];

    if (item->lines[0][0] == '\0' && item->trigger == NULL)
      g_ptr_array_add(bare, item->image->path);
    if (graft_item_count_tokens(item, model, setup->options) > model->text.max_tokens)
      g_ptr_array_add(cut, item->image->path);
    if (strchr(item->lines[0], '\n') != NULL)
      g_ptr_array_add(split, item->image->path);
  }
  WARN_OF_FIRST(warnings, split,
                _("Captions of several lines, each taken as one text: %u, such as that of “%s”. "
                  "If the lines are alternatives, set --caption-lines variants."));
  WARN_OF_FIRST(warnings, bare,
                _("Images without a caption: %u, such as “%s”. Add .txt files, or "
                  "set --prompt or --trigger."));

  g_autofree char *names = graft_name_files(cut);
  if (cut->len > 0)
    graft_add_message(warnings, _("Captions that are cut off at %d tokens: %u, those of %s."),
                      model->text.max_tokens, cut->len, names);
}

/* Downloaders and generators write such files too, with texts that describe nothing. */
static void
warn_of_json(const GraftCollection *collection, GPtrArray *warnings)
{
  const GraftImageFile *first = NULL;
  guint count = 0;

  for (guint i = 0; i < collection->items->len; i++) {
    const GraftImageFile *image = ((const GraftItem *) collection->items->pdata[i])->image;

    if (image->is_from_json && count++ == 0)
      first = image;
  }
  if (first == NULL)
    return;

  glong length = g_utf8_strlen(first->own_caption, -1);
  g_autofree char *start = g_utf8_substring(first->own_caption, 0, MIN(length, MAX_QUOTED));
  g_autofree char *quoted =
    g_strconcat(g_strdelimit(start, "\n", ' '), length > MAX_QUOTED ? "…" : "", NULL);

  graft_add_message(warnings,
                    _("Captions from JSON files: %u, such as “%s” for “%s”. If those "
                      "are not captions, move the files away or add .txt files."),
                    count, quoted, first->path);
}

/* "1_front" and "12_December" look just like kohya's folders. */
static void
warn_of_folder_names(const GraftCollection *collection, const char *prompt, GPtrArray *warnings)
{
  g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  g_autoptr(GString) list = g_string_new(NULL);
  guint count = 0;

  for (guint i = 0; prompt != NULL && i < collection->items->len; i++) {
    const GraftItem *item = collection->items->pdata[i];
    const GraftImageFile *image = item->image;
    const char *name = image->folder_caption;

    if (name == NULL || *image->own_caption != '\0' || g_str_equal(name, prompt) ||
        graft_caption_inherit(item->concept->prompt, name, prompt) != name)
      continue;
    count++;

    char *entry = g_strdup_printf(_("“%s” (repeats: %d)"), name, image->repeats);
    if (g_hash_table_add(seen, entry) && g_hash_table_size(seen) <= MAX_NAMED_FILES)
      g_string_append_printf(list, "%s%s", list->len > 0 ? ", " : "", entry);
  }
  if (g_hash_table_size(seen) > MAX_NAMED_FILES)
    g_string_append_printf(list, _(" and %u more"), g_hash_table_size(seen) - MAX_NAMED_FILES);
  if (count > 0)
    graft_add_message(warnings,
                      _("Images that take their caption and repeats from a numbered folder’s name, "
                        "and not the caption “%s”: %u, with %s. If that is not meant, take the "
                        "numbers out of the folders’ names."),
                      prompt, count, list->str);
}

static void
warn_of_prompts(const GraftSetup *setup, GPtrArray *warnings)
{
  const GraftModel *model = setup->model;

  for (char **prompt = setup->options->sample_prompts; *prompt != NULL; prompt++) {
    g_autofree char *text = graft_caption_substitute(*prompt, setup->options->trigger);
    g_auto(GraftTokens) tokens = graft_model_tokenize(model, text);
    g_autofree char *start = g_utf8_substring(text, 0, MIN(g_utf8_strlen(text, -1), 40));

    if (tokens.wanted > model->text.max_tokens)
      graft_add_message(warnings, _("The sample prompt “%s…” is cut off at %d of its %d tokens."),
                        start, model->text.max_tokens, tokens.wanted);
  }
}

static void
warn_of_references(const GraftDataset *dataset, GPtrArray *warnings)
{
  for (guint i = 0; dataset->references != NULL && i < dataset->skipped->len; i++) {
    const GraftSkipped *skipped = dataset->skipped->pdata[i];

    if (skipped->unused) {
      graft_add_message(warnings,
                        _("Some reference images are not used, such as “%s”. "
                          "“graft-cli dataset” lists them."),
                        skipped->path);
      break;
    }
  }
}

static void
warn_of_masks(const GraftSetup *setup, GPtrArray *warnings)
{
  const GPtrArray *items = setup->data.main->items;
  g_autoptr(GPtrArray) blank = g_ptr_array_new(), bare = g_ptr_array_new();

  for (guint i = 0; setup->options->masking == GRAFT_MASKING_ON && i < items->len; i++) {
    const GraftImageFile *image = ((const GraftItem *) items->pdata[i])->image;

    if (image->mask == NULL)
      g_ptr_array_add(bare, image->path);
    else if (image->mask->is_blank)
      g_ptr_array_add(blank, image->mask->path);
  }
  WARN_OF_FILES(warnings, blank,
                _("Masks that are black all over (%u): %s. Paint what is to be learned in white."));
  WARN_OF_FIRST(warnings, bare,
                _("Images without a mask, which count as a whole: %u, such as “%s”."));
}

static void
warn_of_sizes(const GraftCollection *collection, GPtrArray *warnings)
{
  g_autoptr(GPtrArray) tiny = g_ptr_array_new(), narrow = g_ptr_array_new();

  for (guint i = 0; i < collection->items->len; i++) {
    const GraftItem *item = collection->items->pdata[i];
    const GraftImageFile *image = item->image;
    GraftSize bucket = graft_item_bucket(item);

    if (image->size.width * MAX_UPSCALING < bucket.width ||
        image->size.height * MAX_UPSCALING < bucket.height)
      g_ptr_array_add(tiny, image->path);
    if (graft_bucket_kept(image->size, bucket) < GRAFT_LEAST_KEPT)
      g_ptr_array_add(narrow, image->path);
    for (int r = 0; r < image->n_references; r++) {
      const GraftImageFile *reference = image->references[r];

      if (graft_bucket_kept(reference->size, graft_item_reference_size(item, reference, bucket)) <
          GRAFT_LEAST_KEPT)
        g_ptr_array_add(narrow, reference->path);
    }
  }
  if (tiny->len > 0)
    graft_add_message(warnings,
                      _("Images that are upscaled more than %d times, and so teach blur: "
                        "%u, such as “%s”."),
                      MAX_UPSCALING, tiny->len, (char *) tiny->pdata[0]);
  WARN_OF_FILES(warnings, narrow,
                _("Images so narrow that a crop shows less than two thirds of them (%u): %s. Cut "
                  "them into parts that are at most four times as long as wide."));
}

static void
warn_of_regularisation(const GraftSetup *setup, const GraftCollection *regularisation,
                       GPtrArray *warnings)
{
  guint missing = graft_class_images_count_missing(setup), bare = 0;

  for (guint i = 0; i < regularisation->datasets->len; i++)
    warn_of_skipped(regularisation->datasets->pdata[i], warnings);
  warn_of_json(regularisation, warnings);
  for (guint i = 0; i < regularisation->items->len; i++)
    bare += ((const GraftItem *) regularisation->items->pdata[i])->lines[0][0] == '\0';
  if (bare > 0)
    graft_add_message(warnings,
                      _("Regularisation images without a caption: %u. Set --class-prompt."), bare);
  if (missing > 0)
    graft_add_message(
      warnings,
      _("Regularisation images that the model generates first: %u. Later runs can take "
        "them with "
        "--class-images, from the run folder’s “class-images”."),
      missing);
}

static void
warn_of_images(const GraftSetup *setup, GPtrArray *warnings)
{
  const GraftCollection *main = setup->data.main, *regularisation = setup->data.regularisation;

  for (guint i = 0; i < main->datasets->len; i++) {
    warn_of_skipped(main->datasets->pdata[i], warnings);
    warn_of_references(main->datasets->pdata[i], warnings);
  }
  if (regularisation != NULL)
    warn_of_regularisation(setup, regularisation, warnings);
  if (setup->task->warn != NULL)
    setup->task->warn(setup, warnings);
  warn_of_json(main, warnings);
  warn_of_folder_names(main, setup->options->prompt, warnings);
  warn_of_sizes(main, warnings);
  warn_of_masks(setup, warnings);
  if (setup->has_tokenizer)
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
    graft_add_message(
      warnings, _("A text encoder that is trained cannot be cached, so --cache-text is off."));
}

GStrv
graft_setup_warnings(const GraftSetup *setup)
{
  GPtrArray *warnings = g_ptr_array_new();
  char *proposal = graft_setup_propose(setup);

  graft_device_add_warnings(setup->device, warnings);
  if (setup->data.main != NULL)
    warn_of_images(setup, warnings);
  else if (setup->options->epochs > 0)
    graft_add_message(warnings,
                      _("Without a dataset, --epochs cannot be counted, so this is for %d steps."),
                      setup->options->steps);
  if (setup->has_tokenizer)
    warn_of_prompts(setup, warnings);
  add_adapter_warnings(setup, warnings);
  graft_warn_of_unused_options(setup->given, setup->model, warnings);
  for (guint i = 0; i < setup->extras.notices->len; i++)
    g_ptr_array_add(warnings, g_strdup(setup->extras.notices->pdata[i]));
  if (setup->model->distilled != NULL && setup->extras.training == NULL)
    graft_add_message(warnings,
                      _("%s is distilled to sample in few steps, and training soon undoes that. "
                        "Train on %s instead: its LoRAs work on this model too. If it is not "
                        "distilled, set --distilled off."),
                      setup->model->title, setup->model->distilled);
  if (setup->device->gpu < 0 && setup->given->device == GRAFT_DEVICE_AUTO &&
      setup->given->vram != GRAFT_AUTO)
    graft_add_message(warnings, _("There is no GPU, so --vram has no effect. To "
                                  "plan for one, add --device cuda."));
  if (setup->options->warmup >= setup->options->steps)
    graft_add_message(
      warnings,
      _("The warm-up is as long as the run, so the learning rate never reaches its value."));
  if (setup->forecast.fits && setup->forecast.ram.total > setup->forecast.ram.free)
    graft_add_message(
      warnings, _("The model does not fit in free RAM, so each step reads part of it from disk."));
  if (proposal != NULL)
    g_ptr_array_add(warnings, proposal);
  g_ptr_array_add(warnings, NULL);
  return (GStrv) g_ptr_array_free(warnings, FALSE);
}
