/* What a person should know of a run that can go ahead, such as skipped images and cut captions. */
#include "dataset/caption.h"
#include "lora-files/export.h"
#include "models/catalogue.h"
#include "train/class-images.h"
#include "train/data/augmentation.h"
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

  GRAFT_FOR_EACH (const GraftSkipped, skipped, dataset->skipped) {
    if (skipped->is_run_output)
      g_ptr_array_add(of_runs, skipped->path);
    if (skipped->is_caption || skipped->is_container)
      g_ptr_array_add(skipped->is_caption ? captions : containers, skipped->path);
  }
  GRAFT_FOR_EACH (const GraftImageFile, image, dataset->images)
    if (image->shares_caption)
      g_ptr_array_add(sharing, image->path);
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
warn_of_lost_curation(const GraftDataset *dataset, GPtrArray *warnings)
{
  g_autoptr(GPtrArray) lost = g_ptr_array_new();

  GRAFT_FOR_EACH (const GraftImageFile, image, dataset->images)
    if (image->has_lost_curation)
      g_ptr_array_add(lost, image->path);
  WARN_OF_FILES(warnings, lost,
                _("Files that have changed since they were excluded, cropped or trimmed, and are "
                  "now trained on in full (%u): %s. Do that again, or remove their entries from "
                  "“graft-dataset.json”."));
}

static void
warn_of_skipped(const GraftDataset *dataset, GPtrArray *warnings)
{
  guint count = 0;

  warn_of_unread(dataset, warnings);
  warn_of_lost_curation(dataset, warnings);
  GRAFT_FOR_EACH (const GraftSkipped, skipped, dataset->skipped)
    if (skipped->damaged && ++count <= MAX_NAMED_FILES)
      graft_add_message(warnings, _("“%s” is skipped: %s"), skipped->path, skipped->reason);
  if (count > MAX_NAMED_FILES)
    graft_add_message(warnings, _("Images skipped in all: %u. “graft-cli dataset” lists them."),
                      count);
}

static void
warn_of_captions(const GraftSetup *setup, GPtrArray *warnings)
{
  const GraftModel *model = setup->model;
  g_autoptr(GPtrArray) bare = g_ptr_array_new(), split = g_ptr_array_new(), cut = g_ptr_array_new();

  GRAFT_FOR_EACH (const GraftItem, item, setup->data.main->items) {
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

  GRAFT_FOR_EACH (const GraftItem, item, collection->items)
    if (item->image->is_from_json && count++ == 0)
      first = item->image;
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

  GRAFT_FOR_EACH (const GraftItem, item, collection->items) {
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
    g_autoptr(GraftPrompt) own = graft_prompt_parse(*prompt, NULL);
    g_autofree char *text =
      graft_caption_substitute(own != NULL ? own->text : *prompt, setup->options->trigger);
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
  GRAFT_FOR_EACH (const GraftSkipped, skipped, dataset->skipped)
    if (dataset->references != NULL && skipped->unused) {
      graft_add_message(warnings,
                        _("Some reference images are not used, such as “%s”. "
                          "“graft-cli dataset” lists them."),
                        skipped->path);
      break;
    }
}

static void
warn_of_missing_references(const GraftSetup *setup, GPtrArray *warnings)
{
  guint count = 0;

  GRAFT_FOR_EACH (const GraftItem, item, setup->data.main->items)
    count += item->image->n_references > 0;
  if (count == 0)
    graft_add_message(
      warnings,
      _("%s is made for edits, but no image has a reference, so the LoRA learns no "
        "edit. Set --reference-images, or choose a model that generates from text."),
      setup->model->title);
}

static gboolean
is_subject_cropped_away(const GraftImageFile *image)
{
  GraftRect subject = graft_rect_scale(image->mask->subject, image->mask->size, image->size),
            crop = image->curation.crop;

  return crop.width > 0 && subject.width > 0 &&
         (subject.left >= crop.left + crop.width || crop.left >= subject.left + subject.width ||
          subject.top >= crop.top + crop.height || crop.top >= subject.top + subject.height);
}

static void
warn_of_masks(const GraftCollection *collection, GPtrArray *warnings)
{
  g_autoptr(GPtrArray) blank = g_ptr_array_new(), bare = g_ptr_array_new(), cut = g_ptr_array_new();

  GRAFT_FOR_EACH (const GraftItem, item, collection->items) {
    if (item->image->mask == NULL)
      g_ptr_array_add(bare, item->image->path);
    else if (item->image->mask->is_blank)
      g_ptr_array_add(blank, item->image->mask->path);
    else if (is_subject_cropped_away(item->image))
      g_ptr_array_add(cut, item->image->path);
  }
  WARN_OF_FILES(warnings, blank,
                _("Masks that are black all over (%u): %s. Paint what is to be learned in white."));
  WARN_OF_FILES(warnings, cut,
                _("Images whose crop leaves out what their mask covers (%u): %s. Change the crop "
                  "or the mask."));
  WARN_OF_FIRST(warnings, bare,
                _("Images without a mask, which are learned in full: %u, such as “%s”."));
}

static void
warn_of_sizes(const GraftCollection *collection, GPtrArray *warnings)
{
  g_autoptr(GPtrArray) tiny = g_ptr_array_new(), narrow = g_ptr_array_new();

  GRAFT_FOR_EACH (const GraftItem, item, collection->items) {
    const GraftImageFile *image = item->image;
    GraftSize size = graft_image_file_cropped_size(image), bucket = graft_item_bucket(item);

    if (size.width * MAX_UPSCALING < bucket.width || size.height * MAX_UPSCALING < bucket.height)
      g_ptr_array_add(tiny, image->path);
    if (graft_bucket_kept(size, bucket) < GRAFT_LEAST_KEPT)
      g_ptr_array_add(narrow, image->path);
    for (int r = 0; r < image->n_references; r++) {
      const GraftImageFile *reference = image->references[r];

      if (graft_bucket_kept(graft_item_is_shaped_like(item, reference) ? size : reference->size,
                            graft_item_reference_size(item, reference, bucket)) < GRAFT_LEAST_KEPT)
        g_ptr_array_add(narrow, reference->path);
    }
  }
  if (tiny->len > 0)
    graft_add_message(warnings,
                      _("Images that are upscaled more than %d times, and so are blurry: "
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

  GRAFT_FOR_EACH (const GraftDataset, dataset, regularisation->datasets)
    warn_of_skipped(dataset, warnings);
  warn_of_json(regularisation, warnings);
  GRAFT_FOR_EACH (const GraftItem, item, regularisation->items)
    bare += item->lines[0][0] == '\0';
  if (bare > 0)
    graft_add_message(warnings,
                      _("Regularisation images without a caption: %u. Set --class-prompt."), bare);
  if (missing > 0)
    graft_add_message(
      warnings,
      _("Regularisation images that the model generates first: %u. Later runs can take "
        "them with --class-images, from the run folder’s “class-images”."),
      missing);
}

static void
warn_of_images(const GraftSetup *setup, GPtrArray *warnings)
{
  const GraftCollection *main = setup->data.main, *regularisation = setup->data.regularisation;

  GRAFT_FOR_EACH (const GraftDataset, dataset, main->datasets) {
    warn_of_skipped(dataset, warnings);
    warn_of_references(dataset, warnings);
  }
  if (setup->model->only_edits)
    warn_of_missing_references(setup, warnings);
  if (regularisation != NULL)
    warn_of_regularisation(setup, regularisation, warnings);
  if (setup->task->warn != NULL)
    setup->task->warn(setup, warnings);
  warn_of_json(main, warnings);
  if (setup->options->prompt != NULL)
    warn_of_folder_names(main, setup->options->prompt, warnings);
  warn_of_sizes(main, warnings);
  if (setup->options->masking == GRAFT_MASKING_ON)
    warn_of_masks(main, warnings);
  if (setup->has_tokenizer)
    warn_of_captions(setup, warnings);
}

/* Whether @lora, which may be NULL, has an adapter that diffusers has no keys for. */
static gboolean
is_beyond_diffusers(const GraftModel *model, const GraftLora *lora)
{
  for (guint i = 0; lora != NULL && i < lora->adapters->len; i++)
    if (lora->has_gains || graft_adapter_needs_comfy_name(model, lora->adapters->pdata[i]))
      return TRUE;
  return FALSE;
}

/* NULL if Graft, ComfyUI and diffusers all read the whole file. */
static const char *
compatibility_warning(const GraftSetup *setup)
{
  const GraftModel *model = setup->model;
  gboolean kohya = graft_lora_has_kohya_layout(setup->options, model),
           is_native = graft_lora_find_native_only(model, setup->extras.carried) != NULL,
           is_lora = setup->options->adapter == GRAFT_ADAPTER_LORA;

  if (is_native && setup->options->layout == GRAFT_LAYOUT_DIFFUSERS)
    return _("In diffusers’ layout, ComfyUI would leave out some layers of the LoRA that training "
             "starts from. For ComfyUI, set --layout to auto.");
  if (is_lora && model->family->lora.prefers_kohya && !kohya)
    return _("This LoRA is written for Graft and diffusers. ComfyUI would leave out all its "
             "attention layers. For ComfyUI, set --layout to auto.");
  if (is_beyond_diffusers(model, setup->lora) ||
      is_beyond_diffusers(model, setup->extras.carried) || (is_native && (kohya || !is_lora)))
    return _("This file is written for Graft and ComfyUI. It keeps parts of the LoRA that "
             "training starts from, which diffusers may refuse or leave out.");
  if (is_lora)
    return NULL;
  if (setup->options->adapter == GRAFT_ADAPTER_DORA)
    return kohya
             ? _("This DoRA is written for Graft and ComfyUI. Other programs read its "
                 "magnitudes differently, or not at all. For diffusers, set --layout diffusers.")
             : _("This DoRA is written for Graft, diffusers and peft. ComfyUI would leave out "
                 "its magnitudes. For ComfyUI, set --layout kohya.");
  if (model->family->lora.prefers_kohya && !kohya)
    return _("This LoKr has peft’s keys, which Graft loads. For ComfyUI, set --layout kohya.");
  if (!model->family->lora.lokr_in_diffusers)
    return _("This LoKr is written for Graft and ComfyUI. diffusers loads no LoKr for this model.");
  return kohya
           ? _("This LoKr is written for Graft and ComfyUI. For diffusers, set --layout to auto.")
           : _("This LoKr is written for Graft, ComfyUI and diffusers. Other programs may not load "
               "it.");
}

static gboolean
has_convolutions(const GraftLora *lora)
{
  GRAFT_FOR_EACH (const GraftAdapter, adapter, lora->adapters)
    if (graft_layer_has_window(adapter->layer))
      return TRUE;
  return FALSE;
}

static void
warn_of_lora(const GraftSetup *setup, GPtrArray *warnings)
{
  const GraftOptions *options = setup->options, *given = setup->given;
  gboolean finds_rate = graft_optimizers[options->optimizer].finds_rate;
  const char *compatibility = compatibility_warning(setup);

  if (compatibility != NULL)
    graft_add_message(warnings, "%s", compatibility);
  if ((options->conv_rank != GRAFT_AUTO || options->conv_alpha != GRAFT_AUTO) &&
      !has_convolutions(setup->lora))
    graft_add_message(warnings, _("No 3×3 convolution is among the layers, so --conv-rank and "
                                  "--conv-alpha have no effect. With a UNet, set --layers all."));
  if (finds_rate && options->learning_rate <= 0.1)
    graft_add_message(warnings, _("Prodigy adapts the learning rate by itself, and a value so far "
                                  "below 1 holds it back. Set --learning-rate 1."));
  if (finds_rate && given->text_encoder_rate > 0 &&
      given->text_encoder_rate != options->text_encoder_rate)
    graft_add_message(warnings,
                      _("Prodigy has one learning rate for all layers, so the text encoder "
                        "takes --learning-rate rather than --text-encoder-rate."));
  if (options->train_text_encoder && given->cache_text == GRAFT_TOGGLE_ON)
    graft_add_message(
      warnings, _("A text encoder that is trained cannot be cached, so --cache-text is off."));
}

static void
warn_of_experts(const GraftSetup *setup, GPtrArray *warnings)
{
  const GraftModel *model = setup->model;
  const GraftOverrides *range = &setup->options->overrides;

  if (!graft_model_trains_both_experts(model))
    return;
  if (setup->given->accumulate > 1 && setup->given->accumulate != setup->options->accumulate)
    graft_add_message(warnings,
                      _("Each expert takes half of a step’s batches, so --accumulate is %d."),
                      setup->options->accumulate);
  if (range->min_timestep > 0 || range->max_timestep < GRAFT_N_TIMESTEPS)
    graft_add_message(warnings,
                      _("Both experts are trained, each on half of the batches. To train only one, "
                        "set --min-timestep or --max-timestep to %d."),
                      model->boundary);
}

static void
warn_of_missing_adapter(const GraftModel *model, GPtrArray *warnings)
{
  const char *adapter = graft_catalogue_extras(graft_catalogue_entry_of(model))->training_adapter;

  if (model->distilled != NULL)
    graft_add_message(warnings,
                      _("%s is distilled to sample in few steps, and training soon undoes that. "
                        "Train on %s instead: its LoRAs work on this model too. If it is not "
                        "distilled, set --distilled off."),
                      model->title, model->distilled);
  if (adapter != NULL)
    graft_add_message(warnings,
                      _("%s trains poorly without a training adapter. For the published one, set "
                        "--training-adapter %s"),
                      model->title, adapter);
}

void
graft_setup_add_warnings(const GraftSetup *setup, GraftInt8Times int8, GPtrArray *warnings)
{
  graft_device_add_warnings(setup->device, warnings);
  if (setup->data.main != NULL)
    warn_of_images(setup, warnings);
  else if (setup->options->epochs > 0)
    graft_add_message(warnings,
                      _("Without a dataset, --epochs cannot be counted, so this is for %d steps."),
                      setup->options->steps);
  if (setup->has_tokenizer)
    warn_of_prompts(setup, warnings);
  warn_of_lora(setup, warnings);
  warn_of_experts(setup, warnings);
  graft_warn_of_unused_options(setup->given, setup->model, warnings);
  GRAFT_FOR_EACH (const char, notice, setup->extras.notices)
    graft_add_message(warnings, "%s", notice);
  if (setup->model->stand_in_reason != NULL)
    graft_add_message(warnings, "%s", setup->model->stand_in_reason);
  if (setup->extras.training == NULL)
    warn_of_missing_adapter(setup->model, warnings);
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
  graft_setup_propose(setup, int8, warnings);
}
