#include "lora-tools/package.h"

#include "base/file.h"
#include "io/image/image.h"
#include "lora-files/expert-files.h"
#include "lora-tools/edit.h"
#include "lora-tools/model-card.h"

#define COVER_SIDE 1024
#define THUMBNAIL_SIDE 256 /* as ModelSpec recommends */

static char *
path_beside(const char *output, const char *extension)
{
  gsize length =
    strlen(output) - (g_str_has_suffix(output, GRAFT_LORA_SUFFIX) ? strlen(GRAFT_LORA_SUFFIX) : 0);
  return g_strdup_printf("%.*s%s", (int) length, output, extension);
}

/* NULL if there is none to write. An image that lies there already stays as it is. */
static char *
cover_path(const GraftLoraPackage *package)
{
  g_autofree char *path = path_beside(package->output, ".png");
  return package->cover != NULL && !graft_path_is_same(package->cover, path)
           ? g_steal_pointer(&path)
           : NULL;
}

GStrv
graft_lora_package_list(const GraftLoraPackage *package)
{
  g_autoptr(GStrvBuilder) paths = g_strv_builder_new();
  g_auto(GStrv) loras = graft_lora_list_published(package->input, package->output);
  g_autofree char *cover = cover_path(package), *card = path_beside(package->output, ".md");

  g_strv_builder_addv(paths, (const char **) loras);
  if (cover != NULL)
    g_strv_builder_add(paths, cover);
  if (package->has_card)
    g_strv_builder_add(paths, card);
  return g_strv_builder_end(paths);
}

static gboolean
check_outputs(const GraftLoraPackage *package, GError **error)
{
  GraftLoraEdit edit = {GRAFT_STRINGS(package->input, package->cover), .hints = package->hints,
                        .overwrite = package->overwrite};
  g_auto(GStrv) paths = graft_lora_package_list(package);

  for (char **path = paths; *path != NULL; path++)
    if (!graft_lora_edit_check_output(&edit, *path, error))
      return FALSE;
  return TRUE;
}

static gboolean
has_native_only_layer(const GraftLoraInput *input)
{
  GRAFT_FOR_EACH (const GraftLoraModule, module, input->file->modules) {
    const GArray *targets = graft_lora_module_targets(input->names, module);

    if (targets != NULL && targets->len > 0 &&
        graft_layer_is_native_only(input->model, g_array_index(targets, GraftLoraTarget, 0).layer))
      return TRUE;
  }
  return FALSE;
}

/* The keys stay as they are wherever the program takes them. */
static GraftLayout
choose_layout(const GraftLoraInput *input, GraftTargetProgram program)
{
  const GraftFamily *family = input->families->len > 0 ? input->families->pdata[0] : NULL;
  gboolean prefers_kohya = family != NULL && family->lora.prefers_kohya;

  if (program == GRAFT_PROGRAM_AUTO)
    return GRAFT_LAYOUT_AUTO;
  if (program == GRAFT_PROGRAM_WEBUI)
    return input->style == GRAFT_KEYS_KOHYA ? GRAFT_LAYOUT_AUTO : GRAFT_LAYOUT_KOHYA;
  if (program == GRAFT_PROGRAM_DIFFUSERS)
    return input->style == GRAFT_KEYS_KOHYA && prefers_kohya && !input->has_dora
             ? GRAFT_LAYOUT_AUTO
             : GRAFT_LAYOUT_DIFFUSERS;
  if (input->style == GRAFT_KEYS_KOHYA || (input->style == GRAFT_KEYS_NATIVE && !input->has_dora))
    return GRAFT_LAYOUT_AUTO;
  return prefers_kohya || input->has_dora || (input->names != NULL && has_native_only_layer(input))
           ? GRAFT_LAYOUT_KOHYA
           : GRAFT_LAYOUT_DIFFUSERS;
}

/* What no layout can mend, or NULL. */
static const char *
find_caveat(const GraftLoraInput *result, GraftTargetProgram program)
{
  const GraftFamily *family = result->families->len > 0 ? result->families->pdata[0] : NULL;

  if (program == GRAFT_PROGRAM_AUTO)
    return NULL;
  if (family == NULL)
    return _("Graft does not know this LoRA’s model, so it cannot tell which programs load it.");
  if (program == GRAFT_PROGRAM_DIFFUSERS && result->has_lokr && !family->lora.lokr_in_diffusers)
    return _("diffusers loads no LoKr for this model. Resize it to a plain LoRA first.");
  if (program == GRAFT_PROGRAM_DIFFUSERS && result->loose->len > 0)
    return _("This file has more than a LoRA’s layers, which diffusers may refuse or leave out.");
  if (program == GRAFT_PROGRAM_WEBUI && result->has_dora)
    return _("This DoRA’s magnitudes are as ComfyUI reads them. Other programs may read them "
             "differently, or not at all.");
  return NULL;
}

/* Only its pixels are kept, so that no camera's data or generator's prompt goes along. */
static GraftImage *
load_cover(const char *path, GError **error)
{
  g_autoptr(GBytes) content = graft_file_read(path, GRAFT_MAX_IMAGE_BYTES, error);
  g_autoptr(GraftImage) image =
    content != NULL ? graft_image_decode(content, GRAFT_AS_COLOURS, COVER_SIDE, NULL, error) : NULL;

  if (image == NULL && content != NULL)
    g_prefix_error(error, _("“%s” cannot be the cover image: "), path);
  if (image == NULL) {
    (void) graft_error_set_option(error, "cover");
    return NULL;
  }
  return graft_image_scale(image, graft_size_fit(image->size, COVER_SIDE));
}

static gboolean
embed_thumbnail(const GraftImage *cover, GraftLoraFile *file, GError **error)
{
  g_autoptr(GraftImage) small =
    graft_image_scale(cover, graft_size_fit(cover->size, THUMBNAIL_SIDE));
  g_autoptr(GBytes) jpeg = graft_image_encode(small, "jpeg", error);

  if (jpeg == NULL)
    return FALSE;

  g_autofree char *text = g_base64_encode(g_bytes_get_data(jpeg, NULL), g_bytes_get_size(jpeg));
  g_autofree char *address = g_strconcat("data:image/jpeg;base64,", text, NULL);
  graft_lora_file_set(file, "modelspec.thumbnail", address);
  return TRUE;
}

static gboolean
write_card(const GraftLoraPackage *package, const GraftLoraReport *report, const char *base,
           GError **error)
{
  g_auto(GStrv) loras = graft_lora_list_published(package->input, package->output);
  g_autofree char *path = path_beside(package->output, ".md");
  g_autofree char *cover = package->cover != NULL ? path_beside(package->output, ".png") : NULL;
  g_autofree char *card = graft_model_card(report, base, (const char *const *) loras, cover);

  return graft_file_write(path, card, strlen(card), error);
}

GraftLoraReport *
graft_lora_package(const GraftLoraPackage *package, const GraftProgress *progress, GError **error)
{
  GraftLoraEdit edit = {GRAFT_STRINGS(package->input), .precision = package->precision,
                        .hints = package->hints, .output = package->output};
  g_auto(GraftLoraInputs) inputs = {0};
  g_autoptr(GraftImage) cover = NULL;

  if ((package->output != NULL && !check_outputs(package, error)) ||
      (package->cover != NULL && (cover = load_cover(package->cover, error)) == NULL) ||
      !graft_lora_inputs_open(&inputs, edit.inputs, edit.hints, progress, error))
    return NULL;

  const GraftLoraInput *result = inputs.each->pdata[0];
  edit.layout = choose_layout(result, package->program);

  g_autoptr(GraftLoraReport) report = graft_lora_edit_apply(&edit, &inputs, progress, error);
  if (report == NULL || (cover != NULL && !embed_thumbnail(cover, result->file, error)))
    return NULL;
  if (find_caveat(result, package->program) != NULL)
    graft_progress_notify(progress, find_caveat(result, package->program));

  g_autofree char *base = graft_model_card_find_base(result->file->metadata);
  graft_lora_details_write(&package->details, result->file->metadata);
  if (package->output == NULL)
    return g_steal_pointer(&report);

  g_autofree char *image = cover_path(package);
  return graft_lora_edit_begin_saving(&edit, progress, error) &&
             graft_lora_file_publish(result->file, package->output, error) &&
             (image == NULL || graft_image_save_png(cover, image, error)) &&
             (!package->has_card || write_card(package, report, base, error))
           ? g_steal_pointer(&report)
           : NULL;
}
