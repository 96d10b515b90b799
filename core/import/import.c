/* Detects the format, runs its importer, and does the last steps that all formats share. */
#include "import/import.h"

#include "base/file.h"
#include "import/importer.h"

typedef enum { NONE, JSON, YAML, COMMAND, TOML } Syntax;

/* Any training command has one of these flags. */
#define FLAGS \
  "pretrained_model_name_or_path|instance_data_dir|dataset_config|config_file|network_module"

static gboolean
has_line(const char *text, const char *pattern)
{
  return g_regex_match_simple(pattern, text, G_REGEX_MULTILINE | G_REGEX_RAW, 0);
}

/* Blanks Markdown's fences, and the comments before the first setting, which JSON does not allow.
 */
static char *
unwrap(char *text)
{
  gboolean has_begun = FALSE;

  for (char *line = text; *(line += strspn(line, " \t\n")) != '\0'; line += strcspn(line, "\n")) {
    if (strncmp(line, "```", 3) == 0 ||
        (!has_begun && (*line == '#' || strncmp(line, "//", 2) == 0)))
      memset(line, ' ', strcspn(line, "\n"));
    else
      has_begun = TRUE;
  }
  return text;
}

static Syntax
detect_syntax(const char *text)
{
  if (graft_looks_like_json(text))
    return JSON;
  if (has_line(text, "^\\[Graft\\]"))
    return NONE;
  if (has_line(text, "^[ \t]*+\"?process\"?[ \t]*+:"))
    return YAML;
  if (has_line(text, "^[^#\n]*?((?<![^\\s\"\xa0])--(" FLAGS
                     ")\\b|train_(dreambooth|network)\\w{0,40}\\.py)"))
    return COMMAND;
  if (has_line(text, "^[ \t]*+(\\[\\[[ \t]*+(datasets|directory)|\\[adapter\\]|(" FLAGS
                     "|datasets|train_data_dir|"
                     "network_dim|optimizer_type|model_family|micro_batch_size_per_gpu)[ \t]*+=)"))
    return TOML;
  return NONE;
}

static void
import_sd_scripts(GraftSection root)
{
  graft_import_sd_scripts(root, "");
}

/* The first format of whose keys the tree has one. Those that share keys come last. */
static gboolean
import_tree(GraftImporter *importer, json_t *tree, Syntax syntax)
{
  const struct {
    const char *const *keys;
    void (*import)(GraftSection root);
  } formats[] = {
    {GRAFT_STRINGS("model_family", "--model_family", "data_backend_config",
                   "--data_backend_config"),
     graft_import_simpletuner},
    {GRAFT_STRINGS("directory", "adapter", "micro_batch_size_per_gpu"),
     syntax == TOML ? graft_import_diffusion_pipe : NULL},
    {GRAFT_STRINGS("unetLR", "networkDim"), graft_import_civitai},
    {GRAFT_STRINGS("LoRA_type"), syntax == TOML ? NULL : graft_import_kohya_ss},
    {GRAFT_STRINGS("optimizer_type", "network_module"), import_sd_scripts},
    {GRAFT_STRINGS("network_dim", "train_data_dir", "max_resolution",
                   "pretrained_model_name_or_path"),
     syntax == TOML ? NULL : graft_import_kohya_ss},
    {GRAFT_STRINGS("training_method", "base_model_name", "concept_file_name", "concepts",
                   "lora_rank"),
     syntax == TOML ? NULL : graft_import_onetrainer},
    {GRAFT_STRINGS("datasets"), import_sd_scripts},
  };
  const json_t *first = json_array_get(tree, 0);

  /* OneTrainer's concepts and SimpleTuner's datasets may come alone. */
  if (graft_has_any(first, GRAFT_STRINGS("path")))
    tree = graft_importer_keep(importer, json_pack("{s:O}", "concepts", tree));
  else if (graft_has_any(first, GRAFT_STRINGS("instance_data_dir", "dataset_type")))
    tree = graft_importer_keep(importer, json_pack("{s:O}", "data_backend_config", tree));

  GraftSection root = {importer, tree, ""};
  void (*import)(GraftSection root) = NULL;

  if (json_is_array(json_object_get(json_object_get(tree, "config"), "process")))
    import = graft_import_ai_toolkit;
  else if (graft_has_any(json_object_get(tree, "params"), GRAFT_STRINGS("networkDim")))
    import = graft_import_civitai;
  for (gsize i = 0; import == NULL && i < G_N_ELEMENTS(formats); i++)
    import = graft_has_any(tree, formats[i].keys) ? formats[i].import : NULL;
  if (import == NULL && syntax == TOML && tree != NULL) /* whose keys may be in any tables */
    import = import_sd_scripts;
  if (import != NULL)
    import(root);
  return import != NULL;
}

/* Returns whether the text is of a known format. */
static gboolean
import_any(GraftImporter *importer, const char *text)
{
  Syntax syntax = detect_syntax(text);
  g_autoptr(GError) error = NULL;
  json_t *tree = NULL;

  if (syntax == COMMAND)
    return graft_import_script(importer, text, importer->name);
  if (syntax == YAML)
    tree = graft_importer_keep(importer, graft_yaml_parse(text, importer->name, &error));
  else if (syntax != NONE)
    tree = graft_importer_parse(importer, text, importer->name);
  graft_importer_fail(importer, error);
  return import_tree(importer, tree, syntax);
}

static char *
join(GPtrArray *texts, const char *separator)
{
  GString *joined = g_string_new(NULL);

  for (guint i = 0; i < texts->len; i++)
    g_string_append_printf(joined, "%s%s", i > 0 ? separator : "", (char *) texts->pdata[i]);
  return g_string_free(joined, FALSE);
}

static void
carry_prompts(GraftImporter *importer)
{
  g_autofree char *lines = join(importer->prompts, "\n");
  double side = importer->sample_width;

  graft_carry(importer, "sample-prompt", lines);
  if (side == 0)
    return;
  if (importer->options->resolutions != NULL && side > 0 && side == importer->sample_height)
    graft_carry_number(importer, "resolution", side);
  else if (side != importer->options->resolution || side != importer->sample_height)
    graft_note_changed(importer, _("Samples are square, at the training resolution."));
}

/* A run needs a folder to itself, and the other trainer's is usually full. */
static void
choose_output(GraftImporter *importer)
{
  const GraftOptions *options = importer->options;

  if (options->output == NULL)
    return;

  const char *name = options->name != NULL ? options->name : "lora";
  g_autofree char *fresh = g_strconcat(name, "-graft", NULL);
  for (int number = 2; graft_path_exists(options->output, fresh); number++) {
    g_free(fresh);
    fresh = g_strdup_printf("%s-graft-%d", name, number);
  }

  g_autofree char *output = g_build_filename(options->output, fresh, NULL);
  graft_carry(importer, "output", output);
  graft_note_changed(importer, _("The run gets a folder of its own, “%s”."), output);
}

static void
finish(GraftImporter *importer)
{
  const GraftOptions *options = importer->options;
  g_autofree char *unneeded = join(importer->unneeded, ", ");

  graft_importer_check_model(importer);
  carry_prompts(importer);
  choose_output(importer);
  if (options->model == NULL)
    graft_note_dropped(importer, _("The settings name no base model. Set “model”."));
  if (options->images == NULL && options->concepts[0] == NULL)
    graft_note_dropped(importer, _("The settings name no dataset. Set “images”."));
  if (*unneeded != '\0')
    g_ptr_array_add(
      importer->result->dropped,
      g_strdup_printf(_("Graft decides these itself, or does not need them: %s."), unneeded));
}

static GraftImport *
import_named(const char *text, const char *base, const char *name, const char *encoding,
             GError **error)
{
  g_autoptr(GraftImport) import = g_new0(GraftImport, 1);
  g_autofree char *folder = graft_path_absolute(base != NULL ? base : ".", NULL);
  g_autoptr(json_t) kept = json_array();
  g_autoptr(GHashTable) shared = g_hash_table_new(NULL, NULL);
  g_autoptr(GPtrArray) unneeded = g_ptr_array_new_with_free_func(g_free);
  g_autoptr(GPtrArray) prompts = g_ptr_array_new_with_free_func(g_free);
  g_autoptr(GPtrArray) concepts =
    g_ptr_array_new_with_free_func((GDestroyNotify) graft_concept_free);
  GraftAliases no_family = {0};
  GraftImporter importer = {
    import,  graft_options_new(), folder,          kept,        shared, unneeded, concepts,
    prompts, .images = -1,        .step_scale = 1, .name = name};

  importer.family = &no_family;
  import->options = importer.options;
  import->changed = g_ptr_array_new_with_free_func(g_free);
  import->dropped = g_ptr_array_new_with_free_func(g_free);
  graft_carry(&importer, "text-encoding", encoding);

  gboolean is_known = import_any(&importer, text);
  if (is_known && importer.refusal == NULL && importer.work < GRAFT_MAX_IMPORT_WORK)
    finish(&importer);

  g_autoptr(GError) refusal = importer.refusal;
  if (importer.work >= GRAFT_MAX_IMPORT_WORK)
    return graft_refuse_null(
      error, _("“%s” has more folders, prompts or text than can be imported. Shorten it."), name);
  if (refusal != NULL) {
    g_propagate_error(error, g_steal_pointer(&refusal));
    return NULL;
  }
  if (!is_known)
    return graft_refuse_null(
      error,
      _("“%s” holds no settings that Graft can import. It takes those of OneTrainer, kohya_ss, "
        "sd-scripts, musubi-tuner, ai-toolkit, SimpleTuner, diffusion-pipe and Civitai, and "
        "command lines of the diffusers scripts."),
      name);
  return g_steal_pointer(&import);
}

GraftImport *
graft_import_text(const char *text, const char *base_folder, GError **error)
{
  if (strlen(text) > GRAFT_MAX_IMPORT_BYTES || !g_utf8_validate(text, -1, NULL))
    return graft_refuse_null(error,
                             _("The text is over 4 MiB, or not UTF-8. Paste only the settings."));

  g_autoptr(GString) plain = g_string_new(NULL);
  for (const char *at = text + (g_str_has_prefix(text, "\ufeff") ? 3 : 0); *at != '\0'; at++)
    if (at[0] != '\r' || at[1] != '\n')
      g_string_append_c(plain, *at == '\r' ? '\n' : *at);
  return import_named(unwrap(plain->str), base_folder, _("pasted text"), NULL, error);
}

GraftImport *
graft_import_file(const char *path, const char *encoding, GError **error)
{
  g_autofree char *text = graft_file_read_text_as(path, GRAFT_MAX_IMPORT_BYTES, encoding, error);
  g_autofree char *folder = g_path_get_dirname(path);

  if (text != NULL && has_line(text, "^\\[Graft\\]"))
    return graft_refuse_null(error, _("“%s” is a Graft preset already. Use it as it is."), path);
  return text != NULL ? import_named(unwrap(text), folder, path, encoding, error) : NULL;
}

gboolean
graft_import_is_foreign(const char *path)
{
  /* Only ASCII tells the formats apart, so any encoding that takes every byte will do. */
  g_autofree char *text = graft_file_read_text_as(path, GRAFT_MAX_IMPORT_BYTES, "ISO-8859-1", NULL);

  return text != NULL && detect_syntax(unwrap(text)) != NONE;
}
