/* Prints everything that a scan finds, as JSON, for the tests of layouts and formats:
 *
 *   scan IMAGES [--references FOLDER] [--masks FOLDER] [--ignore-masks] [--encoding NAME]
 *               [--pixels FOLDER]
 *
 * The last gets N.ppm, N-alpha.ppm and N-mask.ppm for the Nth image. */
#include "base/file.h"
#include "dataset/dataset.h"
#include "io/json.h"

#include <locale.h>

static gboolean
save(GraftImage *loaded, const char *folder, guint index, const char *ending, GError **error)
{
  g_autoptr(GraftImage) image = loaded;

  if (image == NULL)
    return FALSE;

  g_autofree char *path = g_strdup_printf("%s/%u%s.ppm", folder, index, ending);
  g_autofree char *header =
    g_strdup_printf("P6 %d %d 255\n", image->size.width, image->size.height);
  GOutputVector parts[] = {{header, strlen(header)},
                           {image->pixels, (gsize) image->size.width * image->size.height * 3}};
  return graft_file_write_parts(path, parts, 2, GRAFT_WRITE_DISPOSABLE, error);
}

static gboolean
save_pixels(const GraftDataset *dataset, const char *folder, GError **error)
{
  for (guint i = 0; i < dataset->images->len; i++) {
    const GraftImageFile *image = dataset->images->pdata[i], *mask = image->mask;

    if (!save(graft_image_file_load(image, error), folder, i, "", error) ||
        !save(graft_image_file_load_alpha(image, error), folder, i, "-alpha", error) ||
        (mask != NULL && !save(graft_image_file_load(mask, error), folder, i, "-mask", error)))
      return FALSE;
  }
  return TRUE;
}

static void
print_line(json_t *made)
{
  g_autoptr(json_t) object = made;
  g_autofree char *text = graft_json_to_text(object);

  puts(text);
}

static void
print_dataset(const GraftDataset *dataset)
{
  for (guint i = 0; i < dataset->images->len; i++) {
    const GraftImageFile *image = dataset->images->pdata[i];
    json_t *references = json_array();

    for (int r = 0; r < image->n_references; r++)
      json_array_append_new(references, graft_json_string(image->references[r]->path));
    print_line(json_pack(
      "{s:o, s:[ii], s:s, s:i, s:s?, s:o, s:o}", "path", graft_json_string(image->path), "size",
      image->size.width, image->size.height, "caption", image->own_caption, "repeats",
      image->repeats, "folder_caption", image->folder_caption, "mask",
      graft_json_string(image->mask != NULL ? image->mask->path : NULL), "references", references));
  }
  for (guint i = 0; i < dataset->skipped->len; i++) {
    const GraftSkipped *skipped = dataset->skipped->pdata[i];

    print_line(json_pack("{s:o, s:o, s:b}", "path", graft_json_string(skipped->path), "reason",
                         graft_json_string(skipped->reason), "damaged",
                         skipped->damaged || skipped->is_caption));
  }
}

int
main(int argc, char **argv)
{
  g_autofree char *references = NULL, *masks = NULL, *pixels = NULL, *encoding = NULL;
  gboolean ignores_masks = FALSE;
  const GOptionEntry entries[] = {
    {.long_name = "references", .arg = G_OPTION_ARG_FILENAME, .arg_data = &references},
    {.long_name = "masks", .arg = G_OPTION_ARG_FILENAME, .arg_data = &masks},
    {.long_name = "ignore-masks", .arg = G_OPTION_ARG_NONE, .arg_data = &ignores_masks},
    {.long_name = "pixels", .arg = G_OPTION_ARG_FILENAME, .arg_data = &pixels},
    {.long_name = "encoding", .arg = G_OPTION_ARG_STRING, .arg_data = &encoding},
    {0},
  };
  g_autoptr(GOptionContext) context = g_option_context_new("IMAGES");
  g_autoptr(GraftDataset) dataset = NULL;
  g_autoptr(GError) error = NULL;

  setlocale(LC_CTYPE, "");
  g_option_context_add_main_entries(context, entries, NULL);
  if (g_option_context_parse(context, &argc, &argv, &error) && argc == 2)
    dataset =
      graft_dataset_scan((GraftFolders){argv[1], references, masks, .ignores_masks = ignores_masks,
                                        .encoding = g_intern_string(encoding)},
                         NULL, &error);
  if (dataset == NULL || (pixels != NULL && !save_pixels(dataset, pixels, &error))) {
    g_printerr("%s\n", error != NULL ? error->message : "Name one folder.");
    return 2;
  }
  print_dataset(dataset);
  return 0;
}
