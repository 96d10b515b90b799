#include "cli.h"

#include "base/file.h"
#include "base/host.h"
#include "build-config.h"
#include "lora-files/expert-files.h"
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
    return graft_refuse(error, _("The sample needs an output file. Set --output to a name that "
                                 "ends in .png, or in .webp for a video clip."));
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
export_experts(const Arguments *arguments, GError **error)
{
  g_autofree char *name = g_path_get_basename(arguments->operand);
  g_autofree char *to = g_build_filename(arguments->output, name, NULL);
  g_auto(GStrv) paths = graft_lora_list_published(arguments->operand, to);

  for (char **path = paths; *path != NULL; path++)
    if (!arguments->options->overwrite && g_file_test(*path, G_FILE_TEST_EXISTS))
      return graft_refuse(error, _("“%s” exists. Choose another --output, or add --overwrite."),
                          *path);
  if (!graft_folder_make(arguments->output, error) ||
      !graft_lora_publish(arguments->operand, to, error))
    return FALSE;
  if (arguments->json)
    print_json(json_pack("{s:o}", "path", graft_json_string(arguments->output)));
  else
    print_saved(arguments->operand, to);
  return TRUE;
}

static gboolean
export_lora(const Arguments *arguments, GError **error)
{
  if (arguments->operand == NULL || arguments->output == NULL)
    return graft_refuse(
      error, _("Exporting needs a LoRA and an output folder: graft-cli export FILE --output DIR"));

  g_autoptr(GraftLoraFile) file = graft_lora_file_read(arguments->operand, NULL);
  if (file != NULL && graft_lora_file_names_experts(file))
    return export_experts(arguments, error);
  if (!graft_policy_export(arguments->operand, arguments->output, arguments->options->overwrite,
                           error))
    return FALSE;
  if (arguments->json)
    print_json(json_pack("{s:o}", "path", graft_json_string(arguments->output)));
  else
    printf(_("Saved %s\n"), arguments->output);
  return TRUE;
}

static const Command commands[] = {
  {"train", "[PRESET] [OPTIONS]", N_("Trains a LoRA. Flags override the preset."),
   GRAFT_FOR_TRAINING, train, NULL},
  {"plan", "[PRESET] [OPTIONS]",
   N_("Shows the VRAM, RAM, disk space and time that a run would need."), GRAFT_FOR_TRAINING,
   report_plan, NULL},
  {"dataset", "[PRESET] [OPTIONS]", N_("Lists the dataset’s images, captions and buckets."),
   GRAFT_FOR_TRAINING, report_dataset, NULL},
  {"caption", "[FILE…] [--images DIR] [--captioner MODEL] [OPTIONS]",
   N_("Writes a caption for each image or video that has none."), GRAFT_FOR_CAPTIONING,
   write_captions, NULL},
  {"mask", "--images DIR --output DIR [OPTIONS]",
   N_("Writes a mask for each image, white on the subject."), GRAFT_FOR_MASKING, write_masks,
   N_("The folder for the masks, which suits --masks")},
  {"review", "--images DIR [OPTIONS]", N_("Lists near-duplicates, blurred images and outliers."),
   GRAFT_FOR_REVIEW, review_images, NULL},
  {"score", "RUN | FILE… --images DIR [OPTIONS]",
   N_("Scores the likeness of images to a dataset, or recommends a run’s checkpoint."),
   GRAFT_FOR_SCORING, report_scores, NULL},
  {"sample", "--model MODEL [--lora FILE] --prompt TEXT --output FILE.png [OPTIONS]",
   N_("Generates one image or video clip."), GRAFT_FOR_SAMPLING, sample,
   N_("The .png file to write, or .webp for a video clip")},
  {"grid", "RUN… [--columns AXIS] [--rows AXIS] --output FILE.png [OPTIONS]",
   N_("Compares checkpoints, strengths, prompts, seeds or runs on one labelled sheet."),
   GRAFT_FOR_GRID, write_grid, N_("The .png file to write")},
  {"example", "DIR", N_("Writes the practice example’s dataset and preset."), 0, write_example,
   NULL},
  {"import", "FILE --output NAME.graft [OPTIONS]",
   N_("Converts another trainer’s settings or command line to a preset."), GRAFT_FOR_IMPORT,
   import_settings, N_("The preset to write")},
  {"export", "FILE --output DIR [OPTIONS]",
   N_(
     "Exports a checkpoint as a file for each expert, or as a folder for a robot’s policy server."),
   GRAFT_FOR_EXPORT, export_lora, N_("The folder to write")},
  {"lora info", "FILE [OPTIONS]",
   N_("Shows a LoRA’s family, rank, layers and metadata, and its change by block."),
   GRAFT_FOR_LORA_INFO, inspect_lora, NULL},
  {"lora convert", "FILE --output X [OPTIONS]",
   N_("Changes a LoRA’s layout or precision, and scales or drops blocks."), GRAFT_FOR_LORA_EDITS,
   convert_lora, N_("The LoRA file to write")},
  {"lora merge", "FILE… [--strengths 1,0.5] --output X [OPTIONS]",
   N_("Writes the exact sum of several LoRAs."), GRAFT_FOR_LORA_EDITS, merge_loras,
   N_("The LoRA file to write")},
  {"lora resize", "FILE --rank N --output X [OPTIONS]",
   N_("Writes the nearest LoRA of a lower rank, and shows the error."), GRAFT_FOR_LORA_EDITS,
   resize_lora, N_("The LoRA file to write")},
  {"lora export", "FILE --output X [OPTIONS]",
   N_("Writes a LoRA for one program, with its author, licence, cover image and model card."),
   GRAFT_FOR_LORA_EXPORT, package_lora, N_("The LoRA file to write")},
  {"doctor", "[OPTIONS]",
   N_("Lists GPUs and libraries, and tests each GPU. It can also install cuBLAS and run a "
      "benchmark."),
   GRAFT_FOR_DOCTOR, report_doctor, NULL},
  {"cache", "[--clear] [--limit GIB]", N_("Shows the cache’s size, clears it or limits it."), 0,
   manage_cache, NULL},
};

static void
print_help(void)
{
  printf("%s graft-cli COMMAND [ARGUMENTS]\n\n%s\n\n", _("Usage:"),
         _("Trains LoRAs for diffusion models."));
  for (gsize i = 0; i < G_N_ELEMENTS(commands); i++)
    printf("  %-13s %s\n", commands[i].name, _(commands[i].summary));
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
  gboolean is_main_rank = graft_launch_find().rank == 0;

  /* Only training runs on several ranks. */
  if (!is_main_rank && command->run != train)
    return TRUE;
  for (char **word = words; *word != NULL; word++) {
    arguments.json |= is_main_rank && g_str_equal(*word, "--json");
    if (word == words ? is_help(*word) : g_str_equal(*word, "--help")) {
      print_command_help(command);
      return TRUE;
    }
  }
  if (command->run == manage_cache ||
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
  if (words[0] == NULL || (g_str_equal(words[0], "lora") && words[1] == NULL))
    return graft_refuse(error, _("A command is missing. “graft-cli --help” lists them."));

  gboolean has_two_words = g_str_equal(words[0], "lora");
  g_autofree char *name = g_strjoin(" ", words[0], has_two_words ? words[1] : NULL, NULL);

  for (gsize i = 0; i < G_N_ELEMENTS(commands); i++)
    if (g_str_equal(name, commands[i].name))
      return run_command(&commands[i], words + 1 + has_two_words, error);

  if (is_help(words[has_two_words]) || g_str_equal(words[0], "help"))
    print_help();
  else if (g_str_equal(words[0], "--help-markdown"))
    print_option_reference(commands, G_N_ELEMENTS(commands));
  else if (g_str_equal(words[0], "--version"))
    puts("graft-cli " GRAFT_VERSION);
  else
    return graft_refuse(error, _("There is no command “%s”. “graft-cli --help” lists them."), name);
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
