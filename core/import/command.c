/* Finds the training command in a script, and turns its words into flags. */
#include "import/importer.h"

/* Flags whose values cannot change a run, and so may be unknown. */
static const char harmless_flags[] =
  "*_token *_key hub_model_id huggingface_* wandb_* log_* logging_dir report_to cache_dir gpu_ids "
  "main_process_* num_cpu_threads_per_process *data_loader* dataloader_* training_comment "
  "metadata_* launch_config_file";

static gboolean
is_script(const char *word)
{
  return g_str_has_suffix(word, ".py") && word[0] != '-';
}

static const char *
script_of(const json_t *words)
{
  for (gsize i = 0; i < json_array_size(words); i++)
    if (is_script(graft_text_at(words, i)))
      return graft_basename(graft_text_at(words, i));
  return "";
}

static void
add_value(json_t *flags, const char *key, json_t *value)
{
  json_t *before = json_object_get(flags, key);

  if (json_is_array(before))
    json_array_append(before, value);
  else
    json_object_set_new(
      flags, key, json_is_true(before) ? json_incref(value) : json_pack("[OO]", before, value));
}

/* One without a value is true, and one with several a list. */
static json_t *
gather_flags(GraftImporter *importer, const json_t *words)
{
  json_t *flags = graft_importer_keep(importer, json_object()), *word;
  GraftSection launcher = {importer, flags, ""};
  g_autofree char *key = NULL;
  gsize index;

  json_array_foreach (words, index, word) {
    const char *text = json_string_value(word), *equals = strchr(text, '=');

    if (g_str_has_prefix(text, "--")) {
      g_free(key);
      key = g_strdelimit(g_strndup(text + 2, strcspn(text + 2, "=")), "-", '_');
      json_object_set_new(flags, key, equals != NULL ? json_string(equals + 1) : json_true());
    } else if (is_script(text)) { /* the flags so far were the launcher's */
      g_clear_pointer(&key, g_free);
      graft_rename(launcher, "config_file", "launch_config_file");
      graft_rename(launcher, "nproc_per_node", "num_processes");
      graft_rename(launcher, "num_gpus", "num_processes");
    } else if (key != NULL) {
      add_value(flags, key, word);
    }
  }
  return flags;
}

static gboolean
refuse_if_unknown(GraftImporter *importer, const char *word)
{
  gboolean is_placeholder = graft_matches(
    word, "{{* {[a-zA-Z_]*} --*={{* --*={[a-zA-Z_]*}"); /* of a notebook or a template */
  g_autofree char *part =
    is_placeholder ? g_strdup(strchr(word, '{')) : graft_shell_unknown_part(word);

  if (part != NULL)
    graft_importer_refuse(
      importer,
      _("The command depends on “%s”, whose value only running the script would tell. Put “echo” "
        "before the training command, run the script, and import the line that it prints."),
      graft_importer_excerpt(importer, part));
  return part != NULL;
}

/* It matters neither which Python runs, nor where the script lies. */
static void
refuse_unknown_words(GraftImporter *importer, const json_t *words)
{
  gboolean has_script = *script_of(words) != '\0', is_harmless = has_script;

  for (gsize i = 0; i < json_array_size(words); i++) {
    const char *word = graft_text_at(words, i);
    gboolean is_flag = g_str_has_prefix(word, "--");
    g_autofree char *key = is_flag ? g_strndup(word + 2, strcspn(word + 2, "=")) : NULL;
    gboolean is_harmless_flag = is_flag && graft_matches(key, harmless_flags);

    if (is_script(word))
      refuse_if_unknown(importer, graft_basename(word));
    else if (!(is_flag ? is_harmless_flag : is_harmless))
      refuse_if_unknown(importer, word);
    is_harmless = is_harmless_flag && strchr(word, '=') == NULL;
  }
}

static json_t *
parse(GraftImporter *importer, const char *text, const char *name)
{
  g_autoptr(GError) error = NULL;
  json_t *commands =
    graft_importer_keep(importer, graft_shell_parse(text, name, importer->base, &error));

  graft_importer_fail(importer, error);
  return commands;
}

json_t *
graft_importer_parse_flags(GraftImporter *importer, const char *text, const char *name)
{
  const json_t *words = json_object_get(json_array_get(parse(importer, text, name), 0), "words");

  refuse_unknown_words(importer, words);
  return gather_flags(importer, words);
}

void
graft_complete_flags(GraftSection flags, const char *known)
{
  g_auto(GStrv) names = g_strsplit(known, " ", -1);
  g_autoptr(json_t) given = json_copy(flags.object);
  const char *key;
  json_t *value;

  json_object_foreach (given, key, value) {
    const char *meant = NULL;

    if (g_strv_contains((const char *const *) names, key))
      continue;
    for (char **name = names; *key != '\0' && *name != NULL; name++) {
      if (!g_str_has_prefix(*name, key))
        continue;
      if (meant != NULL)
        graft_importer_refuse(flags.importer, _("“%s” may mean “%s” or “%s”. Write it in full."),
                              key, meant, *name);
      meant = *name;
    }
    if (meant != NULL)
      graft_rename(flags, key, meant);
  }
}

static gboolean
trains(const char *script, const json_t *flags)
{
  if (*script != '\0')
    return graft_matches(script, "*train* fine_tune*") && json_object_size(flags) > 0;
  return graft_has_any(
    flags, GRAFT_STRINGS("pretrained_model_name_or_path", "instance_data_dir", "network_module"));
}

static void
import_command(GraftImporter *importer, const json_t *command)
{
  const json_t *words = json_object_get(command, "words");
  const json_t *folder = json_object_get(command, "folder");
  const char *changed = json_string_value(json_object_get(command, "changed"));
  GraftSection flags = {importer, gather_flags(importer, words), ""};
  const char *script = script_of(words);

  if (changed != NULL)
    graft_importer_refuse(
      importer,
      _("The command is in a function, and “%s” is set after that is defined. "
        "Put “echo” before the command, run the script, and import the line that it prints."),
      graft_importer_excerpt(importer, changed));
  if (g_strcmp0(json_string_value(folder), ".") != 0)
    importer->start = folder;
  refuse_unknown_words(importer, words);
  if (strstr(script, "train_network") != NULL ||
      (strstr(script, "dreambooth") == NULL &&
       graft_has_any(flags.object,
                     GRAFT_STRINGS("network_module", "network_dim", "dataset_config", "dit")))) {
    graft_complete_flags(flags, graft_sd_scripts_flags);
    graft_import_sd_scripts(flags, script);
  } else {
    graft_import_diffusers(flags, script);
  }
}

/* A command that is put together in a variable shows only as an unknown word. */
static void
refuse_hidden_command(GraftImporter *importer, const json_t *commands)
{
  for (gsize i = json_array_size(commands); i-- > 0;) {
    const json_t *words = json_object_get(json_array_get(commands, i), "words");

    if (graft_matches(graft_text_at(words, 0), "echo printf Write-* mkdir cd exit cp mv rm ls if"))
      continue;
    for (gsize j = 0; j < json_array_size(words); j++)
      if (refuse_if_unknown(importer, graft_text_at(words, j)))
        return;
  }
}

gboolean
graft_import_script(GraftImporter *importer, const char *text, const char *name)
{
  json_t *commands = parse(importer, text, name), *command;
  const json_t *first = NULL;
  gboolean has_more = FALSE, has_branches = FALSE;
  gsize index;

  json_array_foreach (commands, index, command) {
    const json_t *words = json_object_get(command, "words");
    gboolean is_shown = json_array_size(commands) > 1 &&
                        graft_matches(graft_text_at(words, 0),
                                      "echo ECHO Echo printf Write-* *grep pkill : true false");

    if (is_shown || !trains(script_of(words), gather_flags(importer, words)))
      continue;
    has_more = first != NULL;
    has_branches |= json_is_true(json_object_get(command, "is_in_branch"));
    has_branches |= first == NULL && json_is_true(json_object_get(command, "is_guarded"));
    first = first != NULL ? first : command;
  }
  if (first == NULL)
    refuse_hidden_command(importer, commands);
  else if (has_more && has_branches)
    graft_importer_refuse(importer, _("The script chooses among several training commands. Import "
                                      "only the one that you mean."));
  else
    import_command(importer, first);
  if (first == NULL && g_regex_match_simple("train\\w{0,40}\\.py[ \t]", text, G_REGEX_RAW, 0))
    graft_importer_refuse(
      importer, _("The script does not itself run a training command. One in a comment, a "
                  "string, a here-document, an unused function or after “exit” does not "
                  "count. Import the command alone."));
  if (has_more)
    graft_note_dropped(importer, _("Only the first of several runs is imported."));
  return first != NULL;
}
