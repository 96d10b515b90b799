/* The dataset command: the pictures as training will see them. */
#include "cli.h"

#include "dataset/order.h"

#include <stdio.h>

static json_t *
dataset_to_json(const GraftDataset *dataset)
{
  json_t *images = json_array(), *skipped = json_array();

  for (guint i = 0; i < dataset->pictures->len; i++) {
    const GraftPicture *picture = dataset->pictures->pdata[i];

    json_t *references = json_array();

    for (int r = 0; r < picture->n_references; r++)
      json_array_append_new(references, graft_json_string(picture->references[r]->path));
    json_array_append_new(
      images,
      json_pack("{s:o, s:i, s:i, s:o, s:[ii], s:b, s:o}", "path", graft_json_string(picture->path),
                "width", picture->size.width, "height", picture->size.height, "caption",
                graft_json_string(picture->caption), "bucket", picture->bucket.width,
                picture->bucket.height, "held_out", picture->held_out, "references", references));
  }
  for (guint i = 0; i < dataset->skipped->len; i++) {
    const GraftSkipped *file = dataset->skipped->pdata[i];
    json_array_append_new(skipped, json_pack("{s:o, s:o}", "path", graft_json_string(file->path),
                                             "reason", graft_json_string(file->reason)));
  }
  return json_pack("{s:o, s:o}", "images", images, "skipped", skipped);
}

/* A caption or a file's name must not be able to steer the terminal. */
static char *
printable(const char *text)
{
  char *plain = g_utf8_make_valid(text, -1);

  for (char *at = plain; *at != '\0'; at++)
    if (g_ascii_iscntrl(*at))
      *at = ' ';
  return plain;
}

static void
print_dataset(const GraftDataset *dataset, const char *folder)
{
  gsize prefix = strlen(folder) + !g_str_has_suffix(folder, "/");

  for (guint i = 0; i < dataset->pictures->len; i++) {
    const GraftPicture *picture = dataset->pictures->pdata[i];
    g_autofree char *name = printable(picture->path + prefix),
                    *caption = printable(picture->caption);

    printf("%s  %d×%d → %d×%d%s\n    %s\n", name, picture->size.width, picture->size.height,
           picture->bucket.width, picture->bucket.height, picture->held_out ? _(", held out") : "",
           *caption != '\0' ? caption : _("(no caption)"));
    for (int r = 0; r < picture->n_references; r++) {
      g_autofree char *source = printable(picture->references[r]->path);
      printf("    ← %s\n", source);
    }
  }
  for (guint i = 0; i < dataset->skipped->len; i++) {
    const GraftSkipped *file = dataset->skipped->pdata[i];
    g_autofree char *name = printable(file->path), *reason = printable(file->reason);

    printf(_("“%s” is skipped: %s"), name, reason);
    putchar('\n');
  }
  printf(_("\nPictures: %u. Skipped files: %u.\n"), dataset->pictures->len, dataset->skipped->len);
}

/* That of a model on disk, or else the commonest. This command never downloads. */
static int
default_resolution(const GraftOptions *options)
{
  gboolean local = options->model != NULL && !graft_is_hub_id(options->model);
  g_autoptr(GraftModel) model =
    local
      ? graft_model_open((GraftModelSource){.model = options->model}, GRAFT_LOAD_SHAPES, NULL, NULL)
      : NULL;

  return model != NULL ? model->defaults.resolution : 512;
}

gboolean
report_dataset(const Arguments *arguments, GError **error)
{
  GraftOptions *options = arguments->options;

  if (options->images == NULL)
    return graft_refuse(error, _("No pictures are chosen. Set --images to their folder."));
  if (options->resolution == GRAFT_AUTO)
    options->resolution = default_resolution(options);

  g_autoptr(GraftDataset) dataset =
    graft_dataset_scan_pairs(options->images, options->reference_images, NULL, error);
  if (dataset == NULL ||
      (dataset->pictures->len > 0 && !graft_options_arrange(options, dataset, 1, error)))
    return FALSE;
  if (arguments->json) {
    print_json(dataset_to_json(dataset));
  } else {
    print_dataset(dataset, options->images);
    printf(_("The buckets are for --resolution %d.\n"), options->resolution);
  }
  return graft_dataset_check(dataset, options->images, error);
}
