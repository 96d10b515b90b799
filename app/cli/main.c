#include "cli.h"

#include "base/host.h"
#include "build-config.h"
#include "tools/example.h"
#include "train/distributed/mpi.h"
#include "train/robot/policy-export.h"

#include <stdio.h>

static gboolean
train(const Arguments *arguments, GError **error)
{
  return follow_job(graft_launch_find().size > 1 ? graft_train_launched : graft_train, arguments,
                    error);
}

static gboolean
sample(const Arguments *arguments, GError **error)
{
  if (arguments->options->output == NULL)
    return graft_refuse(error, _("The picture has nowhere to go. Set --output to a file name that "
                                 "ends in .png, or for a clip in .webp."));
  return follow_job(graft_sample, arguments, error);
}

static gboolean
write_example(const Arguments *arguments, GError **error)
{
  if (arguments->operand == NULL || *arguments->operand == '\0')
    return graft_refuse(error, _("The example needs a folder: graft-cli example DIR"));

  g_autofree char *preset = graft_example_write(arguments->operand, error);
  if (preset == NULL)
    return FALSE;

  g_autofree char *quoted = g_shell_quote(preset);
  if (arguments->json)
    print_json(json_pack("{s:o}", "preset", graft_json_string(preset)));
  else
    printf(_("The practice example is ready. Train it with:\n  graft-cli train %s\n"), quoted);
  return TRUE;
}

static gboolean
export_policy(const Arguments *arguments, GError **error)
{
  Conversion call = {0};

  if (!parse_conversion("export", arguments->words, &call, error))
    return FALSE;
  if (call.input == NULL || call.output == NULL)
    return graft_refuse(error, _("Exporting needs an adapter and a folder to write: graft-cli "
                                 "export FILE --output DIR"));
  if (!graft_policy_export(call.input, call.output, call.overwrite, error))
    return FALSE;
  if (arguments->json)
    print_json(json_pack("{s:o}", "path", graft_json_string(call.output)));
  else
    printf(_("Saved %s\n"), call.output);
  return TRUE;
}

static const Command commands[] = {
  {"train", "[PRESET] [OPTIONS]", N_("Trains a LoRA. Flags override the preset."),
   GRAFT_FOR_TRAINING, train},
  {"plan", "[PRESET] [OPTIONS]", N_("Says what a run would need, and whether it fits."),
   GRAFT_FOR_TRAINING, report_plan},
  {"dataset", "[PRESET] [OPTIONS]",
   N_("Lists the pictures, captions and buckets that training would see."), GRAFT_FOR_TRAINING,
   report_dataset},
  {"sample", "--model MODEL [--lora FILE] --prompt TEXT --output FILE.png [OPTIONS]",
   N_("Draws one picture."), GRAFT_FOR_SAMPLING, sample},
  {"example", "DIR", N_("Writes the practice example’s pictures and preset."), 0, write_example},
  {"import", "FILE --output NAME.graft [--overwrite] [--text-encoding NAME]",
   N_("Makes a preset of another trainer’s settings, or of a diffusers command line."), 0,
   import_settings},
  {"export", "FILE --output DIR [--overwrite]",
   N_("Makes a folder for a robot’s server of any checkpoint of its run."), 0, export_policy},
  {"doctor", "[OPTIONS]",
   N_("Lists devices and libraries, and tests each GPU. It also installs cuBLAS, and benchmarks."),
   GRAFT_FOR_DOCTOR, report_doctor},
  {"cache", "[--clear] [--limit GIB]", N_("Shows the caches’ size, clears them or limits them."), 0,
   manage_cache},
};

static void
print_help(void)
{
  printf("%s graft-cli COMMAND [ARGUMENTS]\n\n%s\n\n", _("Usage:"),
         _("Trains LoRAs for diffusion models."));
  for (gsize i = 0; i < G_N_ELEMENTS(commands); i++)
    printf("  %-9s %s\n", commands[i].name, _(commands[i].summary));
  printf("\n%s\n", _("“graft-cli COMMAND --help” lists a command’s options."));
}

static gboolean
is_help(const char *word)
{
  return g_str_equal(word, "--help") || g_str_equal(word, "-h");
}

/* Under a launcher, a run has as many replicas as there are ranks. */
static gboolean
count_ranks(const Command *command, GraftOptions *options, GError **error)
{
  int ranks = graft_launch_find().size;

  if (ranks == 1 || command->takes != GRAFT_FOR_TRAINING)
    return TRUE;
  if (options->replicas != GRAFT_AUTO && options->replicas != ranks)
    return graft_refuse(error,
                        _("Graft was started as %d ranks, but --replicas is %d. Start that many, "
                          "or set --replicas to auto."),
                        ranks, options->replicas);
  options->replicas = ranks;
  return TRUE;
}

static gboolean
run_command(const Command *command, char **words, GError **error)
{
  g_autoptr(GraftOptions) options = graft_options_new();
  Arguments arguments = {.options = options, .words = words};
  gboolean leads = graft_launch_find().rank == 0;

  /* Only training is work for several ranks. */
  if (!leads && command->run != train)
    return TRUE;
  for (char **word = words; *word != NULL; word++) {
    arguments.json |= leads && g_str_equal(*word, "--json");
    if (word == words ? is_help(*word) : g_str_equal(*word, "--help")) {
      print_command_help(command);
      return TRUE;
    }
  }
  if (command->run == manage_cache || command->run == import_settings ||
      command->run == export_policy ||
      (parse_arguments(command, words, &arguments, error) && count_ranks(command, options, error)))
    return command->run(&arguments, error);
  if (arguments.json && command->run == train)
    print_json(
      json_pack("{s:s, s:o}", "event", "failed", "message", graft_json_string((*error)->message)));
  return FALSE;
}

static gboolean
dispatch(char **words, GError **error)
{
  if (words[0] == NULL)
    return graft_refuse(error, _("A command is missing. “graft-cli --help” lists them."));
  for (gsize i = 0; i < G_N_ELEMENTS(commands); i++)
    if (g_str_equal(words[0], commands[i].name))
      return run_command(&commands[i], words + 1, error);

  if (is_help(words[0]) || g_str_equal(words[0], "help"))
    print_help();
  else if (g_str_equal(words[0], "--help-markdown"))
    print_option_reference();
  else if (g_str_equal(words[0], "--version"))
    puts("graft-cli " GRAFT_VERSION);
  else
    return graft_refuse(error, _("There is no command “%s”. “graft-cli --help” lists them."),
                        words[0]);
  return TRUE;
}

int
main(int argc, char **argv)
{
  g_autoptr(GError) error = NULL;

  graft_host_init();
  if (dispatch(argv + 1, &error))
    return EXIT_SUCCESS;
  fprintf(stderr, "graft-cli: %s\n", error->message);
  return g_error_matches(error, GRAFT_ERROR, GRAFT_ERROR_INPUT) ? EXIT_BAD_INPUT : EXIT_FAILURE;
}
