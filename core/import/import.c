/* Tells the formats apart, and finishes what each has begun. */
#include "import/importer.h"
#include "train/preset.h"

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
tell_syntax(const char *text)
{
  const char *first = text + strspn(text, " \t\n");

  if (*first == '{' || (*first == '[' && first[1 + strspn(first + 1, " \t\n")] == '{'))
    return JSON;
  if (has_line(text, "^\\[Graft\\]"))
    return NONE;
  if (has_line(text, "^[ \t]*+\"?process\"?[ \t]*+:"))
    return YAML;
  if (has_line(text, "^[^#\n]*?((?<![^\\s\"\xa0])--(" FLAGS ")\\b|train_dreambooth\\w{0,40}\\.py)"))
    return COMMAND;
  if (has_line(text, "^[ \t]*+(\\[\\[[ \t]*+datasets|(" FLAGS "|datasets|train_data_dir|"
                     "network_dim|optimizer_type)[ \t]*+=)"))
    return TOML;
  return NONE;
}

static gboolean
refuse_unknown(const char *name, GError **error)
{
  return graft_refuse(
    error,
    _("“%s” holds no settings that Graft can import. It takes those of "
      "OneTrainer, kohya_ss, sd-scripts, musubi-tuner and ai-toolkit, and command "
      "lines of the diffusers scripts."),
    name);
}

static gboolean
has_any(const json_t *object, const char *const *keys)
{
  while (*keys != NULL && json_object_get(object, *keys) == NULL)
    keys++;
  return *keys != NULL;
}

json_t *
graft_importer_parse_json(GraftImporter *importer, const char *text, const char *name,
                          GError **error)
{
  g_autofree char *wrapped = g_strconcat("{\"\":", text, "}", NULL); /* which allows a list */

  if (!graft_json_check_size(text, strlen(text), GRAFT_MAX_IMPORT_VALUES, name, error))
    return NULL;
  return json_object_get(graft_importer_keep(importer, graft_json_parse(wrapped, name, error)), "");
}

static gboolean
import_tree(GraftImporter *importer, json_t *tree, const char *name, GError **error)
{
  if (has_any(json_array_get(tree, 0), GRAFT_STRINGS("path"))) /* OneTrainer's concepts alone */
    tree = graft_importer_keep(importer, json_pack("{s:O}", "concepts", tree));

  GraftSection root = {importer, tree, ""};

  if (json_is_array(json_object_get(json_object_get(tree, "config"), "process")))
    graft_import_ai_toolkit(root);
  else if (has_any(tree, GRAFT_STRINGS("LoRA_type", "network_dim", "train_data_dir",
                                       "max_resolution", "pretrained_model_name_or_path")))
    graft_import_kohya_ss(root);
  else if (has_any(tree, GRAFT_STRINGS("training_method", "base_model_name", "concept_file_name",
                                       "concepts", "lora_rank")))
    graft_import_onetrainer(root);
  else if (has_any(tree, GRAFT_STRINGS("datasets")))
    graft_import_sd_scripts(root, "");
  else
    return refuse_unknown(name, error);
  return TRUE;
}

static const char *
script_of(const json_t *words)
{
  for (gsize i = 0; i < json_array_size(words); i++) {
    const char *word = json_string_value(json_array_get(words, i));

    if (g_str_has_suffix(word, ".py") && word[0] != '-') {
      while (word[strcspn(word, "/\\")] != '\0')
        word += strcspn(word, "/\\") + 1;
      return word;
    }
  }
  return "";
}

static void
import_command(GraftImporter *importer, json_t *flags, const char *script)
{
  GraftSection section = {importer, flags, ""};

  if (strstr(script, "train_network") != NULL ||
      (strstr(script, "dreambooth") == NULL &&
       has_any(flags, GRAFT_STRINGS("network_module", "network_dim", "dataset_config", "dit")))) {
    graft_import_sd_scripts(section, script);
  } else {
    graft_import_diffusers(section, script);
  }
}

static gboolean
import_script(GraftImporter *importer, const char *text, const char *name, GError **error)
{
  json_t *unknown = graft_importer_keep(importer, json_array()), *item;
  json_t *commands = graft_importer_keep(importer, graft_shell_parse(text, name, unknown, error));
  int found = 0;
  gsize index;

  if (commands == NULL)
    return FALSE;
  json_array_foreach (commands, index, item) {
    json_t *flags = graft_importer_keep(importer, graft_shell_flags(item));
    const char *script = script_of(item);
    gboolean trains = *script != '\0'
                        ? strstr(script, "train") != NULL && json_object_size(flags) > 0
                        : has_any(flags, GRAFT_STRINGS("pretrained_model_name_or_path",
                                                       "instance_data_dir", "network_module"));

    if (trains && found++ == 0)
      import_command(importer, flags, script);
  }
  if (found > 1)
    graft_note_dropped(importer, _("Only the first of several runs is imported."));
  json_array_foreach (unknown, index, item)
    graft_note_dropped(importer, _("The value of “%s” is not in the text, so it stays as typed."),
                       json_string_value(item));
  return found > 0 || refuse_unknown(name, error);
}

static gboolean
import_any(GraftImporter *importer, const char *text, const char *name, GError **error)
{
  json_t *tree = NULL;

  switch (tell_syntax(text)) {
  case JSON:
    tree = graft_importer_parse_json(importer, text, name, error);
    return tree != NULL && import_tree(importer, tree, name, error);
  case YAML:
    tree = graft_importer_keep(importer, graft_yaml_parse(text, name, error));
    return tree != NULL && import_tree(importer, tree, name, error);
  case TOML:
    tree = graft_importer_keep(importer, graft_toml_parse(text, name, error));
    if (tree != NULL)
      graft_import_sd_scripts((GraftSection){importer, tree, ""}, "");
    return tree != NULL;
  case COMMAND:
    return import_script(importer, text, name, error);
  default:
    return refuse_unknown(name, error);
  }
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
settle_prompts(GraftImporter *importer)
{
  const GraftOptions *options = importer->result->options;
  g_autofree char *lines = join(importer->prompts, "\n");
  double side = importer->sample_width;

  graft_carry(importer, "sample-prompt", lines);
  if (side == 0)
    return;
  if (options->resolutions != NULL && side > 0 && side == importer->sample_height)
    graft_carry_number(importer, "resolution", side);
  else if (side != options->resolution || side != importer->sample_height)
    graft_note_changed(importer, _("Validation pictures are squares at the run’s resolution."));
}

/* A run needs a folder to itself, and the other trainer's is usually full. */
static void
settle_output(GraftImporter *importer)
{
  const GraftOptions *options = importer->result->options;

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
  const GraftOptions *options = importer->result->options;
  g_autofree char *unneeded = join(importer->unneeded, ", ");

  settle_prompts(importer);
  settle_output(importer);
  if (options->model == NULL)
    graft_note_dropped(importer, _("No model came with the settings. Set “model”."));
  if (options->images == NULL && options->concepts[0] == NULL)
    graft_note_dropped(importer, _("No pictures came with the settings. Set “images”."));
  if (*unneeded != '\0')
    g_ptr_array_add(
      importer->result->dropped,
      g_strdup_printf(_("Graft decides these itself, or does not need them: %s."), unneeded));
}

static GraftImport *
import_named(const char *text, const char *base, const char *name, GError **error)
{
  g_autoptr(GraftImport) import = g_new0(GraftImport, 1);
  g_autofree char *folder = g_canonicalize_filename(base != NULL ? base : ".", NULL);
  g_autoptr(json_t) kept = json_array();
  g_autoptr(GHashTable) shared = g_hash_table_new(NULL, NULL);
  g_autoptr(GPtrArray) unneeded = g_ptr_array_new_with_free_func(g_free);
  g_autoptr(GPtrArray) prompts = g_ptr_array_new_with_free_func(g_free);
  g_autoptr(GPtrArray) concepts =
    g_ptr_array_new_with_free_func((GDestroyNotify) graft_concept_free);
  GraftImporter importer = {import,   folder,   kept,    shared,
                            unneeded, concepts, prompts, .pictures = -1};

  import->options = graft_options_new();
  import->options->hold_out = 0; /* the others train on every picture */
  import->changed = g_ptr_array_new_with_free_func(g_free);
  import->dropped = g_ptr_array_new_with_free_func(g_free);
  if (!import_any(&importer, text, name, error))
    return NULL;
  if (importer.work >= GRAFT_MAX_IMPORT_WORK)
    return graft_refuse_null(
      error, _("“%s” has more folders, prompts or text than can be imported. Shorten it."), name);
  finish(&importer);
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
  return import_named(unwrap(plain->str), base_folder, _("pasted text"), error);
}

GraftImport *
graft_import_file(const char *path, GError **error)
{
  g_autofree char *text = graft_file_read_text(path, GRAFT_MAX_IMPORT_BYTES, error);
  g_autofree char *folder = g_path_get_dirname(path);

  if (text != NULL && has_line(text, "^\\[Graft\\]"))
    return graft_refuse_null(error, _("“%s” is a Graft preset already. Use it as it is."), path);
  return text != NULL ? import_named(unwrap(text), folder, path, error) : NULL;
}

void
graft_import_free(GraftImport *import)
{
  g_clear_pointer(&import->options, graft_options_free);
  g_ptr_array_unref(import->changed);
  g_ptr_array_unref(import->dropped);
  g_free(import);
}

gboolean
graft_import_is_foreign(const char *path)
{
  g_autofree char *text = graft_file_read_text(path, GRAFT_MAX_IMPORT_BYTES, NULL);
  return text != NULL && tell_syntax(unwrap(text)) != NONE;
}

static void
append_list(GString *report, const char *margin, const char *heading, const GPtrArray *sentences)
{
  if (sentences->len > 0)
    g_string_append_printf(report, "%s%s\n", margin, heading);
  for (guint i = 0; i < sentences->len; i++)
    g_string_append_printf(report, "%s  - %s\n", margin, (const char *) sentences->pdata[i]);
}

char *
graft_import_report(const GraftImport *import, const char *margin)
{
  GString *report = g_string_new(NULL);

  append_list(report, margin, _("Changed:"), import->changed);
  append_list(report, margin, _("Not carried over:"), import->dropped);
  return g_string_free(report, FALSE);
}

char *
graft_import_to_preset(const GraftImport *import, const char *folder, GError **error)
{
  g_autofree char *title = g_strdup_printf(_("Imported from %s."), import->source);
  g_autofree char *report = graft_import_report(import, "# ");
  g_autofree char *preset = graft_preset_to_text(import->options, folder, error);

  return preset != NULL ? g_strconcat("# ", title, "\n", report, "\n", preset, NULL) : NULL;
}
