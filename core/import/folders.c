/* The other trainer's folders of images, as --images and concepts. */
#include "base/format.h"
#include "import/importer.h"
#include "options/dataset-folders.h"

#include <math.h>

#define SIDE_MULTIPLE 16 /* which suits every family */
#define MAX_COUNTED_FILES 200000
#define MAX_WEIGHT 100

int
graft_parse_resolution(GraftImporter *importer, const char *size)
{
  g_auto(GStrv) words = g_strsplit_set(size, ",x", 2);
  double width = 0, height = 0;

  if (words[0] != NULL && graft_parse_double(g_strstrip(words[0]), &width))
    graft_parse_double(g_strstrip(words[words[1] != NULL]), &height);

  double side =
    width > 0 && height > 0 ? SIDE_MULTIPLE * round(sqrt(width * height) / SIDE_MULTIPLE) : 0;
  if (side < GRAFT_MIN_RESOLUTION || side > GRAFT_MAX_RESOLUTION) {
    graft_importer_refuse(
      importer,
      _("The resolution “%s” is not one from %d to %d. Correct it, and import the settings again."),
      graft_importer_excerpt(importer, size), GRAFT_MIN_RESOLUTION, GRAFT_MAX_RESOLUTION);
    return 0;
  }
  if (side != width || side != height)
    graft_note_changed(importer, _("The resolution “%s” becomes %d, a square of about that area."),
                       size, (int) side);
  return (int) side;
}

void
graft_carry_resolution(GraftImporter *importer, const char *size)
{
  int side = size != NULL ? graft_parse_resolution(importer, size) : 0;

  if (side > 0)
    graft_carry_number(importer, "resolution", side);
}

static gboolean
has_side(const GraftResolutions *sides, int side)
{
  for (int i = 0; i < sides->count; i++)
    if (sides->sides[i] == side)
      return TRUE;
  return FALSE;
}

static void
insert_side(GraftResolutions *sides, int side)
{
  int at = sides->count++;

  for (; at > 0 && sides->sides[at - 1] > side; at--)
    sides->sides[at] = sides->sides[at - 1];
  sides->sides[at] = side;
}

void
graft_add_resolutions(GraftImporter *importer, GraftResolutions *sides, const char *list)
{
  g_auto(GStrv) sizes = g_strsplit(list, ",", GRAFT_MAX_RESOLUTIONS + 1);

  for (char **size = sizes; *size != NULL; size++) {
    gboolean fits = sides->count < GRAFT_MAX_RESOLUTIONS;
    int side = fits ? graft_parse_resolution(importer, *size) : 0;

    if (!fits)
      graft_note_dropped(importer, _("Graft trains at up to %d resolutions, so not at “%s”."),
                         GRAFT_MAX_RESOLUTIONS, *size);
    if (side > 0 && !has_side(sides, side))
      insert_side(sides, side);
  }
}

/* A folder that is listed again for other resolutions stays one concept. */
static gboolean
merge(GraftConcept *known, const GraftConcept *added)
{
  const GraftResolutions *sides = &added->resolutions;
  gboolean same = g_str_equal(known->images, added->images) && known->repeats == added->repeats &&
                  known->weight == added->weight && known->is_flat == added->is_flat &&
                  g_strcmp0(known->masks, added->masks) == 0 &&
                  g_strcmp0(known->reference_images, added->reference_images) == 0 &&
                  known->more_references == NULL && added->more_references == NULL &&
                  g_strcmp0(known->captions, added->captions) == 0 &&
                  g_strcmp0(known->prompt, added->prompt) == 0 &&
                  g_strcmp0(known->trigger, added->trigger) == 0 && sides->count > 0 &&
                  known->resolutions.count > 0 &&
                  known->resolutions.count + sides->count <= GRAFT_MAX_RESOLUTIONS;

  for (int i = 0; i < sides->count; i++)
    same &= !has_side(&known->resolutions, sides->sides[i]);
  for (int i = 0; same && i < sides->count; i++)
    insert_side(&known->resolutions, sides->sides[i]);
  return same;
}

static gboolean
has_subfolders(const char *folder)
{
  g_autoptr(GPtrArray) names = graft_folder_list(folder, NULL);

  for (guint i = 0; names != NULL && i < names->len; i++) {
    g_autofree char *path = g_build_filename(folder, names->pdata[i], NULL);

    if (*(char *) names->pdata[i] != '.' && g_file_test(path, G_FILE_TEST_IS_DIR))
      return TRUE;
  }
  return FALSE;
}

/* A folder that is not on this computer may have some. */
static gboolean
may_have_captions(const char *folder)
{
  g_autoptr(GPtrArray) names = graft_folder_list(folder, NULL);

  for (guint i = 0; names != NULL && i < names->len; i++)
    if (g_str_has_suffix(names->pdata[i], ".txt"))
      return TRUE;
  return names == NULL;
}

static void
add_references(GraftImporter *importer, GraftConcept *item, const json_t *folders)
{
  g_autoptr(GError) error = NULL;

  for (gsize i = 0; error == NULL && i < json_array_size(folders); i++) {
    const char *text = graft_text_at(folders, i);

    if (text != NULL && *text != '\0')
      graft_concept_add_references(item, graft_importer_path(importer, text), &error);
  }
  graft_importer_fail(importer, error);
}

static double
clamp_with_note(GraftImporter *importer, const char *key, double given, double taken)
{
  if (given != taken)
    graft_note_changed(importer, _("“%s” cannot be %s, and becomes %s."), key,
                       graft_format_double(given).text, graft_format_double(taken).text);
  return taken;
}

/* The other trainers give a folder its repeats whatever its name. Graft multiplies the two. */
static int
choose_repeats(GraftImporter *importer, const char *folder, double wanted)
{
  int named = MAX(graft_folder_name_repeats(strrchr(folder, '/') + 1), 1);
  double repeats = CLAMP(round(wanted / named), 1, GRAFT_MAX_REPEATS);

  if (named == 1)
    return (int) clamp_with_note(importer, "repeats", wanted, repeats);
  if (repeats * named != wanted)
    graft_note_changed(importer,
                       _("The name of “%s” repeats its images too, so an epoch uses them %g "
                         "times, not %g. Rename the folder to change that."),
                       folder, repeats * named, wanted);
  else if (!g_file_test(folder, G_FILE_TEST_IS_DIR))
    graft_note_changed(importer,
                       _("The name of “%s” repeats its images %d times. If you choose a "
                         "folder without a number, set its repeats to %g."),
                       folder, named, wanted);
  return (int) repeats;
}

void
graft_importer_add_folder(GraftImporter *importer, const GraftForeignFolder *folder)
{
  if (folder->images == NULL)
    return;
  if (folder->repeats <= 0 || importer->concepts->len == GRAFT_MAX_CONCEPTS) {
    graft_note_dropped(importer, _("The folder “%s” is left out."), folder->images);
    return;
  }

  g_autoptr(GraftConcept) item = graft_concept_new(graft_importer_path(importer, folder->images));

  item->masks = g_strdup(graft_importer_path(importer, folder->masks));
  item->captions = g_strdup(graft_importer_path(importer, folder->captions));
  add_references(importer, item, folder->references);
  item->prompt = g_strdup(folder->prompt);
  item->trigger = g_strdup(folder->trigger);
  item->resolutions = folder->resolutions;
  item->repeats = choose_repeats(importer, item->images, folder->repeats);
  item->weight =
    clamp_with_note(importer, "weight", folder->weight, CLAMP(folder->weight, 0, MAX_WEIGHT));
  item->is_flat = folder->is_flat;
  if (folder->ignores_captions && may_have_captions(item->images))
    graft_note_changed(
      importer,
      _("An image in “%s” that has a caption file is trained with that, not with the prompt."),
      item->images);
  for (guint i = 0; i < importer->concepts->len; i++)
    if (merge(importer->concepts->pdata[i], item))
      return;
  g_ptr_array_add(importer->concepts, g_steal_pointer(&item));
}

void
graft_importer_add_class_folder(GraftImporter *importer, const GraftForeignFolder *folder)
{
  const char *images = graft_importer_path(importer, folder->images);

  graft_carry_shared(importer, "class-images", folder->images);
  graft_carry_shared(importer, "class-prompt", folder->prompt);
  if (images != NULL && folder->is_flat && has_subfolders(images))
    graft_note_changed(importer, _("Graft also trains on the subfolders of “%s”."), images);
}

const char *
graft_take_prefix(GraftSection section, const char *key)
{
  const char *prefix = graft_take_text(section, key, NULL);

  if (prefix == NULL)
    return NULL;
  graft_note_replaced(section.importer, key, "trigger");
  /* A trigger brings its own comma. */
  return graft_importer_keep_text(
    section.importer, g_strndup(prefix, strlen(prefix) - g_str_has_suffix(prefix, ",")));
}

/* Other trainers may cut a video at each length. Graft cuts at the longest that fits. */
gboolean
graft_carry_frame_buckets(GraftImporter *importer, const json_t *lengths, const char *key)
{
  g_autoptr(json_t) clips = json_array();
  double most = 1;

  for (gsize i = 0; i < json_array_size(lengths); i++) {
    double frames = json_number_value(json_array_get(lengths, i));

    most = fmax(most, frames);
    if (frames > 1)
      json_array_append(clips, json_array_get(lengths, i));
  }
  if (json_array_size(lengths) == 0 || (most == 1 && !importer->family->is_video))
    return FALSE;
  graft_carry_shared(importer, "frames", graft_format_double(most).text);
  graft_carry_shared(importer, "frame-buckets", graft_importer_text(importer, clips));
  if (json_array_size(clips) > 1)
    graft_note_changed(
      importer, _("Each video is trained at one length: the longest of %s that it fills."), key);
  return TRUE;
}

void
graft_note_caption_extension(GraftSection section, const char *key, const char *extension)
{
  if (extension == NULL || graft_matches(extension, "txt .txt"))
    return;
  if (graft_matches(extension, "caption .caption"))
    graft_note_changed(section.importer,
                       _("The settings take captions from .caption files, but Graft prefers an "
                         "image’s .txt file if it has one."));
  else
    graft_note_unsupported(section, key, extension);
}

/* Concepts inherit what they leave open. So the first can be the run's own images only if that
 * gives the others nothing that they lack, and if the run has options for all that it needs. A
 * numbered folder's name would beat the run's prompt. */
static gboolean
first_can_be_main(const GPtrArray *concepts)
{
  const GraftConcept *first = concepts->pdata[0];
  gboolean can =
    first->weight == 1 && first->more_references == NULL && first->captions == NULL &&
    (first->prompt == NULL || graft_folder_name_repeats(graft_basename(first->images)) == 0);

  for (guint i = 1; i < concepts->len; i++) {
    const GraftConcept *other = concepts->pdata[i];

    can &= (first->masks == NULL || other->masks != NULL) &&
           (first->reference_images == NULL || other->reference_images != NULL) &&
           (first->prompt == NULL || other->prompt != NULL) &&
           (first->trigger == NULL || other->trigger != NULL);
  }
  return can;
}

void
graft_carry_folders(GraftImporter *importer)
{
  if (importer->concepts->len == 0)
    return;

  const GraftConcept *first = importer->concepts->pdata[0];
  gboolean has_main = first_can_be_main(importer->concepts);
  g_autofree char *sides = graft_resolutions_format(&first->resolutions);
  g_autoptr(GString) lines = g_string_new(NULL);

  if (first->resolutions.count > 0) {
    graft_carry(importer, "resolution", first->resolutions.count > 1 ? "auto" : sides);
    graft_carry(importer, "resolutions", first->resolutions.count > 1 ? sides : "");
  }
  if (has_main) {
    graft_carry(importer, "images", first->images);
    graft_carry_flag(importer, "subfolders", !first->is_flat);
    graft_carry(importer, "masks", first->masks);
    graft_carry(importer, "reference-images", first->reference_images);
    graft_carry(importer, "prompt", first->prompt);
    graft_carry(importer, "trigger", first->trigger);
    graft_carry_number(importer, "repeats", first->repeats);
  }
  for (guint i = has_main; i < importer->concepts->len; i++) {
    GraftConcept item = *(GraftConcept *) importer->concepts->pdata[i];
    g_autofree char *own = graft_resolutions_format(&item.resolutions);

    if (g_str_equal(own, sides))
      item.resolutions.count = 0;
    if (g_strcmp0(item.trigger, importer->options->trigger) == 0)
      item.trigger = NULL;

    g_autofree char *line = graft_concept_format(&item, NULL);
    g_string_append_printf(lines, "%s\n", line);
  }
  graft_carry(importer, "concept", lines->str);
}

/* As training will find them, but without opening any. */
static gint64
count_epoch_images(const GraftOptions *options)
{
  g_autoptr(GPtrArray) folders = graft_list_dataset_folders(options, (GraftVideoSpec){0});
  GraftResolutions sides = {0};
  guint allowance = MAX_COUNTED_FILES;
  gint64 total = 0;

  if (options->resolutions != NULL)
    graft_resolutions_parse(options->resolutions, &sides, NULL);
  for (guint i = 0; i < folders->len; i++) {
    GraftDatasetFolder *folder = folders->pdata[i];
    int own_sides = folder->concept->resolutions.count;

    if (folder->concept->is_regularisation)
      continue;
    folder->folders.allowance = &allowance;

    gint64 count = graft_dataset_count(folder->folders);
    if (count == 0)
      return 0;
    total += count * folder->concept->repeats * (own_sides > 0 ? own_sides : MAX(sides.count, 1));
  }
  return total;
}

gint64
graft_importer_epoch_images(GraftImporter *importer)
{
  if (importer->images < 0)
    importer->images = count_epoch_images(importer->options);
  return importer->images;
}

double
graft_importer_epoch_steps(GraftImporter *importer)
{
  return ceil((double) graft_importer_epoch_images(importer) / importer->options->batch_size /
              importer->options->accumulate);
}
