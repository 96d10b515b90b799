/* The other trainer's model: its family, its files, and whether Graft can train it. */
#include "import/importer.h"

#include "models/loader.h"

#define HUB "https://huggingface.co/"

static gboolean
is_single_file(const char *source)
{
  return source != NULL && graft_matches(source, "*.safetensors *.sft *.gguf");
}

static gboolean
is_pickle(const char *source)
{
  return graft_matches(source, "*.pth *.pt *.ckpt *.bin");
}

static gboolean
is_published_pickle(const char *name)
{
  for (const GraftFamily *const *family = graft_families; *family != NULL; family++)
    if ((*family)->aliases != NULL && graft_matches(name, (*family)->aliases->pickles))
      return TRUE;
  return FALSE;
}

static const char *
plain_name(GraftImporter *importer, const char *name)
{
  g_autoptr(GString) plain = g_string_new(NULL);

  for (; *name != '\0'; name++)
    if (g_ascii_isalnum(*name))
      g_string_append_c(plain, g_ascii_tolower(*name));
  return graft_importer_keep_text(importer, g_strdup(plain->str));
}

void
graft_note_untrainable(GraftImporter *importer, const char *kind)
{
  GraftImport *result = importer->result;

  if (result->untrainable != NULL)
    return;
  result->untrainable =
    g_strdup_printf(_("Graft cannot train models of the kind “%s”. Choose another model."),
                    graft_importer_excerpt(importer, kind));
  g_ptr_array_insert(result->dropped, 0, g_strdup(result->untrainable));
}

static const GraftRelease *
find_release(const char *family, const char *name)
{
  for (const GraftRelease *release = graft_releases; name != NULL && release->family != NULL;
       release++)
    if ((family == NULL || g_str_equal(family, release->family)) &&
        graft_matches(name, release->names))
      return release;
  return NULL;
}

gboolean
graft_detect_release(GraftImporter *importer, const char *name)
{
  const GraftRelease *release =
    importer->family_name != NULL ? find_release(importer->family_name, name) : NULL;

  if (release != NULL)
    importer->release = release;
  return release != NULL;
}

void
graft_detect_family(GraftImporter *importer, GraftTrainer trainer, const char *name)
{
  static const GraftAliases untrainable = {.is_flow = TRUE};
  const GraftRelease *release = importer->release = find_release(NULL, name);

  for (const GraftFamily *const *family = graft_families; *family != NULL; family++) {
    const GraftAliases *aliases = (*family)->aliases;

    if (aliases != NULL && (release != NULL ? g_str_equal(release->family, (*family)->name)
                                            : graft_matches(name, aliases->names[trainer]))) {
      importer->family = aliases;
      importer->family_name = (*family)->name;
      if (release != NULL && release->is_untrainable)
        graft_note_untrainable(importer, name);
      return;
    }
  }
  importer->family = &untrainable;
  graft_note_untrainable(importer, name);
}

void
graft_note_expert(GraftImporter *importer, const char *name)
{
  graft_note_changed(importer, _("“%s” is one of two experts. Graft trains both in one run."),
                     name);
}

void
graft_note_frozen_clip(GraftImporter *importer)
{
  if (importer->family->has_clip_and_t5)
    graft_note_dropped(importer, _("Graft does not train the text encoders of this model."));
}

const char *
graft_default_layers(const GraftImporter *importer, GraftTrainer trainer, const char *usual)
{
  return importer->family->layers[trainer] != NULL ? importer->family->layers[trainer] : usual;
}

void
graft_carry_variant(GraftImporter *importer, const char *variant)
{
  if (is_single_file(importer->options->model))
    graft_carry(importer, "variant", variant);
}

static void
carry_release(GraftImporter *importer, const GraftRelease *release)
{
  const char *model = importer->options->model;
  gboolean is_expert =
    release->has_experts && model != NULL &&
    (is_single_file(model) || graft_matches(graft_basename(model), "*_noise_model"));

  if (release->is_untrainable)
    graft_note_untrainable(importer, release->variant);
  if (is_expert) {
    graft_note_expert(importer, graft_basename(model));
    graft_note_changed(importer, _("“%s” is taken to be “%s”."), graft_basename(model),
                       release->model);
  }
  if (is_expert || model == NULL)
    graft_carry(importer, "model", release->model);
  graft_carry_variant(importer, release->variant);
}

/* A trainer may take an edit model or a later release under its family's name. */
void
graft_importer_check_model(GraftImporter *importer)
{
  if (importer->release != NULL)
    carry_release(importer, importer->release);

  const char *model = importer->options->model;
  const char *name = model != NULL ? graft_basename(model) : "";

  if (importer->options->variant == NULL && graft_is_untrainable_name(plain_name(importer, name)))
    graft_note_untrainable(importer, name);
}

/* What an option can take for the address of one file, which it would cut down to a repository. */
static const char *
name_download(GraftImporter *importer, const GraftOption *option, const char *address)
{
  g_autofree char *bare = g_strndup(address, strcspn(address, "?#"));
  g_auto(GStrv) parts = g_strsplit(g_str_has_prefix(bare, HUB) ? bare + strlen(HUB) : "", "/", 5);

  if (option->flags & GRAFT_HUB_FILE && g_strv_length(parts) == 5 &&
      g_str_equal(parts[3], "main") && g_str_has_suffix(bare, ".safetensors"))
    return graft_importer_keep_text(importer, g_strjoin("/", parts[0], parts[1], parts[4], NULL));

  const char *path = graft_importer_keep_text(
    importer, g_build_filename(importer->base, graft_basename(bare), NULL));

  if (g_file_test(path, G_FILE_TEST_IS_REGULAR))
    graft_note_changed(importer, _("“%s” is taken to be “%s”."), bare, path);
  else
    graft_note_dropped(importer, _("Graft does not download “%s”. Save it as “%s”."), bare, path);
  return path;
}

const char *
graft_importer_source(GraftImporter *importer, const GraftOption *option, const char *text)
{
  if (g_regex_match_simple("^" HUB "[^/]+/[^/]+(/|/tree/main/?)?$", text, 0, 0))
    return text;

  g_autofree char *name = g_path_get_basename(text);
  for (const GraftRelease *release = graft_releases; release->family != NULL; release++) {
    if (graft_matches(text, release->copies) || graft_matches(name, release->copies)) {
      graft_note_changed(importer, _("“%s” is taken to be “%s”."), text, release->model);
      return release->model;
    }
  }
  if (is_published_pickle(graft_basename(text))) {
    graft_note_changed(
      importer, _("“%s” is a pickle, so Graft downloads the model’s own copy from Hugging Face."),
      graft_basename(text));
    return NULL;
  }
  if (is_pickle(text))
    graft_note_dropped(
      importer,
      _("“%s” is a pickle, which Graft does not read. Choose a safetensors file for “%s”."),
      graft_basename(text), option->key);
  if (graft_matches(text, "https://* http://*"))
    return name_download(importer, option, text);
  /* An option looks for a folder of that name beside the settings, and a script may have left. */
  if (importer->start != NULL &&
      (graft_importer_exists(importer, text) || graft_path_exists(importer->base, text)))
    return graft_importer_path(importer, text);
  /* "models/a.safetensors" has the form of a hub id too. */
  if (g_str_equal(text, GRAFT_PRACTICE_MODEL) ||
      (graft_is_hub_id(text) && !is_single_file(text) && !is_pickle(text)) ||
      (option->flags & GRAFT_HUB_FILE && graft_is_hub_file(text)))
    return text;
  return graft_importer_path(importer, text);
}

void
graft_carry_denoiser(GraftImporter *importer, const char *denoiser, const char *whole)
{
  graft_carry(importer, "model", denoiser != NULL ? denoiser : whole);
  for (const char *const *key = GRAFT_STRINGS("text-encoder", "vae", "tokenizer");
       denoiser != NULL && *key != NULL; key++)
    graft_carry(importer, *key, whole);
  if (denoiser != NULL && importer->family->has_clip_and_t5)
    graft_carry(importer, "text-encoder-2", whole);
}

void
graft_carry_quantisation(GraftImporter *importer, const char *type)
{
  const char *plain = plain_name(importer, type);
  const char *ours = graft_matches(plain, "*float8* *fp8*") ? "fp8"
                     : graft_matches(plain, "*int[5-8]*")   ? "int8"
                                                            : "nf4";

  graft_carry(importer, "weights", ours);
  if (!graft_matches(plain, "qfloat8 float8 fp8* qint8 uint8 int8* nf4*"))
    graft_note_replaced(importer, type, ours);
}

void
graft_convert_guidance(GraftImporter *importer, gboolean counts_from_one)
{
  double guidance = importer->options->guidance;

  if (importer->family->cfg_is_off_at_0 && guidance > 0)
    graft_carry_number(importer, "guidance", guidance <= 1 ? 0 : guidance - counts_from_one);
}
