/* Flags and help, both from the option table. */
#include "cli.h"

#include "base/file.h"
#include "import/import.h"
#include "options/preset.h"
#include "runs/run-folder.h"

#include <stdio.h>

typedef struct {
  const GraftOption *option;
  const char *value;
} Flag;

/* Reads the flag at *@words, and its value if that is the next word. */
static gboolean
read_flag(const Command *command, char ***words, Flag *flag, GError **error)
{
  const char *word = **words + strspn(**words, "-"), *equals = strchr(word, '='),
             *next = (*words)[1];
  g_autofree char *key =
    g_str_equal(**words, "-o") ? g_strdup("output") : g_strndup(word, strcspn(word, "="));
  const GraftOption *negated =
    g_str_has_prefix(key, "no-") ? graft_option_find(key + 3, NULL) : NULL;
  gboolean on = FALSE;

  if (negated != NULL && negated->type == GRAFT_OPTION_SWITCH && equals == NULL)
    *flag = (Flag){negated, "off"};
  else
    *flag = (Flag){graft_option_find(key, NULL), equals != NULL ? equals + 1 : NULL};

  if (flag->option == NULL) {
    graft_option_find(key, error);
    g_prefix_error(error, "%.*s: ", (int) strcspn(**words, "="), **words);
    return FALSE;
  }
  if (!(flag->option->flags & command->takes))
    return graft_refuse(error,
                        _("--%s is not an option of “%s”. “graft-cli %s --help” lists them."), key,
                        command->name, command->name);
  if (flag->value != NULL)
    return TRUE;

  if (flag->option->type == GRAFT_OPTION_SWITCH &&
      (next == NULL || !graft_parse_switch(next, &on))) {
    flag->value = "on";
    return TRUE;
  }
  if (next == NULL || g_str_has_prefix(next, "--")) {
    g_autofree char *values = graft_option_describe_values(flag->option);
    return graft_refuse(error, _("--%s needs a value: %s."), key, values);
  }
  flag->value = *++*words;
  return TRUE;
}

static gboolean
apply_flags(GraftOptions *options, const GArray *flags, GError **error)
{
  g_autoptr(GHashTable) given = g_hash_table_new(NULL, NULL);

  GRAFT_FOR_ELEMENTS (const Flag, flag, flags) {
    g_autofree char *lines = NULL;

    if (flag->option->type == GRAFT_OPTION_LINES) { /* each use adds one line */
      g_autofree char *line = g_strdelimit(g_strdup(flag->value), "\n", ' ');
      g_autofree char *before = g_hash_table_add(given, (gpointer) flag->option)
                                  ? g_strdup("")
                                  : graft_options_get(options, flag->option);

      lines = g_strconcat(before, "\n", line, NULL);
    }
    if (!graft_options_set(options, flag->option, lines != NULL ? lines : flag->value, NULL,
                           error)) {
      g_prefix_error(error, "--%s: ", flag->option->key);
      return FALSE;
    }
  }
  return TRUE;
}

static gboolean
load_preset(GraftOptions *options, const char *path, GError **error)
{
  g_autofree char *quoted = g_shell_quote(path);

  if (graft_preset_load(options, path, error))
    return TRUE;
  if (!graft_import_is_foreign(path))
    return FALSE;
  g_clear_error(error);
  return graft_refuse(error,
                      _("“%s” looks like another trainer’s settings. Import them first: graft-cli "
                        "import %s --output NAME.graft"),
                      path, quoted);
}

static gboolean
apply_preset_and_flags(Arguments *arguments, gboolean has_preset, const GArray *flags,
                       GError **error)
{
  return (!has_preset || load_preset(arguments->options, arguments->operand, error)) &&
         apply_flags(arguments->options, flags, error);
}

gboolean
parse_arguments(const Command *command, char **words, Arguments *arguments, GError **error)
{
  g_autoptr(GArray) flags = g_array_new(FALSE, FALSE, sizeof(Flag));
  g_autoptr(GStrvBuilder) files = g_strv_builder_new();
  Flag flag;

  for (; *words != NULL; words++) {
    if (g_str_equal(*words, "--json"))
      continue;
    if (**words == '-') {
      if (!read_flag(command, &words, &flag, error))
        return FALSE;
      g_array_append_val(flags, flag);
      if (g_str_equal(flag.option->key, "output"))
        arguments->output = *flag.value != '\0' ? flag.value : NULL;
    } else if (command->takes &
               (GRAFT_FOR_GRID | GRAFT_FOR_CAPTIONING | GRAFT_FOR_SCORING | GRAFT_FOR_LORA_INFO |
                GRAFT_FOR_LORA_EDITS | GRAFT_FOR_LORA_EXPORT)) {
      g_strv_builder_add(files, *words);
    } else if (arguments->operand == NULL &&
               !(command->takes &
                 (GRAFT_FOR_SAMPLING | GRAFT_FOR_DOCTOR | GRAFT_FOR_MASKING | GRAFT_FOR_REVIEW))) {
      arguments->operand = *words;
    } else {
      return graft_refuse(
        error, _("“%s” is one argument too many. Put quotes around text with spaces."), *words);
    }
  }

  GraftOptions *options = arguments->options;
  gboolean has_preset = arguments->operand != NULL && command->takes == GRAFT_FOR_TRAINING;

  options->files = g_strv_builder_end(files);
  if (!apply_preset_and_flags(arguments, has_preset, flags, error))
    return FALSE;
  if (!options->resume || options->output == NULL ||
      !graft_path_exists(options->output, GRAFT_RUN_PRESET))
    return TRUE;

  /* Only now is it known which run is resumed. Its own options go underneath the others. */
  return graft_run_load(options, options->output, error) &&
         apply_preset_and_flags(arguments, has_preset, flags, error);
}

static void
print_wrapped(const char *text, int indent)
{
  g_auto(GStrv) words = g_strsplit(text, " ", -1);
  long column = 0;

  for (char **word = words; *word != NULL; word++) {
    if (column > 0 && column + g_utf8_strlen(*word, -1) >= 80) {
      putchar('\n');
      column = 0;
    }
    printf("%*s%s", column == 0 ? indent : 1, "", *word);
    column += (column == 0 ? indent : 1) + g_utf8_strlen(*word, -1);
  }
  putchar('\n');
}

/* The table explains these as training takes them. */
static const char *
choose_help(const Command *command, const GraftOption *option)
{
  if (command->takes == GRAFT_FOR_LORA_EDITS && g_str_equal(option->key, "rank"))
    return N_("The highest rank that a layer keeps. Auto keeps the exact change.");
  if (command->takes == GRAFT_FOR_LORA_EDITS && g_str_equal(option->key, "layout"))
    return N_("The key format of the result. Auto is that of the first input.");
  if (command->takes == GRAFT_FOR_GRID && g_str_equal(option->key, "strengths"))
    return N_("The strengths of a grid, with commas between. Without it, an axis has "
              "0.5,0.75,1,1.25, and otherwise the strength is 1.");
  if (command->takes == GRAFT_FOR_LORA_EXPORT && g_str_equal(option->key, "trigger"))
    return N_("The trigger words in the metadata, with commas between.");
  return option->help;
}

void
print_command_help(const Command *command)
{
  GraftOptionGroup group = GRAFT_N_GROUPS;

  printf("%s graft-cli %s %s\n\n%s\n", _("Usage:"), command->name, command->synopsis,
         _(command->summary));
  for (const GraftOption *option = graft_option_table; option->key != NULL; option++) {
    g_autofree char *values = graft_option_describe_values(option);

    if (!(option->flags & command->takes))
      continue;
    if (option->group != group && command->takes == GRAFT_FOR_TRAINING)
      printf("\n%s\n", graft_option_group_title(option->group));
    else if (group == GRAFT_N_GROUPS)
      putchar('\n');
    group = option->group;

    if (command->output_help != NULL && g_str_equal(option->key, "output")) {
      printf("  --%-24s %s\n", option->key, _(command->output_help));
    } else if (command->takes & (GRAFT_FOR_SAMPLING | GRAFT_FOR_GRID) &&
               g_str_equal(option->key, "prompt")) {
      printf("  --%-24s %s\n", option->key, _("The prompt to generate from"));
    } else {
      printf("  --%-24s %s\n", option->key, _(option->label));
      print_wrapped(_(choose_help(command, option)), 6);
      printf(_("      Takes: %s"), values);
      if (*option->fallback != '\0')
        printf(_(" (default: %s)"), option->fallback);
      putchar('\n');
    }
  }
  printf("\n  --json\n");
  print_wrapped(_("Writes only JSON to standard output."), 6);
}

/* A sentence that lists those that take @option, unless training does. */
static char *
name_commands(const GraftOption *option, const Command *commands, gsize count)
{
  GString *names = g_string_new(NULL);

  for (gsize i = 0; i < count && !(option->flags & GRAFT_FOR_TRAINING); i++)
    if (option->flags & commands[i].takes)
      g_string_append_printf(names, names->len == 0 ? " Only for `%s`" : ", `%s`",
                             commands[i].name);
  return g_string_free(g_string_append(names, names->len > 0 ? "." : ""), FALSE);
}

/* docs/options.md */
void
print_option_reference(const Command *commands, gsize count)
{
  puts("# Options\n\nEach option is a flag of `graft-cli` (`--rank 8`), a key of a preset "
       "(`rank=8`) and a row in the\nwindow. Flags override the preset. The last column has other "
       "trainers' names for the option; their\nvalues may differ, and `graft-cli import` converts "
       "them. `graft-cli --help-markdown` writes this page.");
  for (const GraftOption *option = graft_option_table; option->key != NULL; option++) {
    g_autofree char *described = graft_option_describe_values(option);
    g_autoptr(GString) values = g_string_new(described), help = g_string_new(option->help),
                       aliases = g_string_new(option->aliases);
    g_autofree char *only = name_commands(option, commands, count);
    const char *quote = aliases->len > 0 ? "`" : "";

    if (option == graft_option_table || option->group != option[-1].group)
      printf("\n## %s\n\n| Option | Name | Takes | Default | Meaning | In other trainers |\n"
             "|---|---|---|---|---|---|\n",
             graft_option_group_title(option->group));
    g_string_replace(values, " |", ",", 0);
    g_string_replace(help, "|", "\\|", 0);
    g_string_replace(aliases, " ", "`, `", 0);
    printf("| `%s` | %s | %s | %s | %s%s | %s%s%s |\n", option->key, option->label, values->str,
           option->fallback, help->str, only, quote, aliases->str, quote);
  }
}
