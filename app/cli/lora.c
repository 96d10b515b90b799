/* graft-cli lora info, convert, merge, resize and export. */
#include "cli.h"

#include "base/format.h"
#include "lora-tools/package.h"

#include <stdio.h>

#define MAX_SHOWN_CHARACTERS 200

static void
show_notice(gpointer data, const char *text)
{
  fprintf(stderr, "%s\n", text);
}

static const GraftProgress progress = {.notify = show_notice};

static json_t *
finite_or_null(double value)
{
  return isfinite(value) ? json_real(value) : json_null();
}

static json_t *
report_to_json(const GraftLoraReport *report, const char *path)
{
  json_t *families = json_array(), *blocks = json_array();

  for (char **name = report->families; *name != NULL; name++)
    json_array_append_new(families, json_string(*name));
  GRAFT_FOR_ELEMENTS (const GraftLoraBlock, block, report->blocks)
    json_array_append_new(
      blocks, json_pack("{s:o, s:i, s:o, s:o}", "name", graft_json_string(block->name), "layers",
                        block->layers, "norm", finite_or_null(block->norm), "error",
                        finite_or_null(graft_lora_relative_error(block->norm, block->lost))));
  return json_pack("{s:o, s:s?, s:o, s:s, s:s, s:s, s:I, s:I, s:i, s:i, s:o, s:o, s:o, s:O}",
                   "path", graft_json_string(path), "family", report->family, "families", families,
                   "type", report->type, "layout", report->layout, "precision", report->precision,
                   "rank", (json_int_t) report->rank, "least_rank", (json_int_t) report->least_rank,
                   "layers", report->layers, "other_tensors", report->other_tensors, "norm",
                   finite_or_null(report->norm), "error",
                   finite_or_null(graft_lora_relative_error(report->norm, report->lost)), "blocks",
                   blocks, "metadata", report->metadata);
}

/* A stranger's text must not steer the terminal. */
static char *
printable(const char *text)
{
  GString *line = g_string_new(NULL);
  g_autofree char *valid = g_utf8_make_valid(text, -1);
  const char *at = valid;

  for (int i = 0; *at != '\0' && i < MAX_SHOWN_CHARACTERS; i++, at = g_utf8_next_char(at))
    g_string_append_unichar(line,
                            g_unichar_iscntrl(g_utf8_get_char(at)) ? ' ' : g_utf8_get_char(at));
  return g_string_free(g_string_append(line, *at != '\0' ? "…" : ""), FALSE);
}

static void
print_summary(const GraftLoraReport *report)
{
  g_autofree char *families = g_strjoinv(", ", report->families);

  print_label("", _("Model family"));
  puts(*families != '\0' ? families : _("unknown"));
  print_label("", _("Format"));
  printf("%s, %s, %s\n", report->type, report->layout, report->precision);
  print_label("", _("Rank"));
  if (report->least_rank < report->rank)
    printf("%d–", (int) report->least_rank);
  printf("%d\n", (int) report->rank);
  print_label("", _("Layers"));
  printf("%d\n", report->layers);
}

static void
print_blocks(const GraftLoraReport *report, gboolean shows_errors)
{
  printf("\n%s\n", shows_errors ? _("Size of the change by block, and the error:")
                                : _("Size of the change by block:"));
  GRAFT_FOR_ELEMENTS (const GraftLoraBlock, block, report->blocks) {
    g_autofree char *name = printable(block->name);

    printf("  %-36s %10.4g", name, block->norm);
    if (shows_errors)
      printf(" %8.2f%%", 100 * graft_lora_relative_error(block->norm, block->lost));
    putchar('\n');
  }
}

static void
print_metadata(json_t *metadata)
{
  const char *key;
  json_t *value;

  if (json_object_size(metadata) > 0)
    printf("\n%s\n", _("Metadata:"));
  json_object_foreach (metadata, key, value) {
    g_autofree char *name = printable(key);
    g_autofree char *text = printable(json_is_string(value) ? json_string_value(value) : "");

    printf("  %s: %s\n", name, text);
  }
}

static gboolean
check_one_file(const Arguments *arguments, GError **error)
{
  char **files = arguments->options->files;

  if (files[0] == NULL)
    return graft_refuse(error, _("A LoRA file is missing. Give it after the command."));
  return files[1] == NULL ||
         graft_refuse(error,
                      _("“%s” is one argument too many. Put quotes around text with spaces."),
                      files[1]);
}

static GraftLoraHints
hints_of(const GraftOptions *options)
{
  return (GraftLoraHints){options->model, options->family};
}

gboolean
inspect_lora(const Arguments *arguments, GError **error)
{
  const GraftOptions *options = arguments->options;
  g_autoptr(GraftLoraReport) report =
    check_one_file(arguments, error)
      ? graft_lora_inspect(options->files[0], hints_of(options), &progress, error)
      : NULL;

  if (report == NULL)
    return FALSE;
  if (arguments->json) {
    print_json(report_to_json(report, options->files[0]));
    return TRUE;
  }
  print_summary(report);
  if (isfinite(report->norm))
    print_blocks(report, FALSE);
  else
    printf("\n%s\n", _("With --model, Graft also shows the size of a DoRA’s change."));
  print_metadata(report->metadata);
  return TRUE;
}

static gboolean
read_strengths(const char *text, double *strengths, guint count, GError **error)
{
  g_auto(GStrv) words = g_strsplit(text, ",", -1);
  gboolean ok = g_strv_length(words) == count;

  for (guint i = 0; ok && i < count; i++)
    ok = graft_parse_double(g_strstrip(words[i]), &strengths[i]);
  return ok ||
         graft_refuse(error, _("--strengths needs one number for each LoRA, with commas between, "
                               "such as 1,0.5."));
}

static gboolean
check_has_output(const GraftOptions *options, GError **error)
{
  return options->output != NULL || options->dry_run ||
         graft_refuse(
           error, _("The result needs a file. Set --output to a name that ends in .safetensors."));
}

static gboolean
edit(const Arguments *arguments, GError **error)
{
  const GraftOptions *options = arguments->options;
  guint count = g_strv_length(options->files);
  g_autofree double *strengths = options->strengths != NULL ? g_new(double, count) : NULL;
  GraftLoraEdit request = {(const char *const *) options->files,
                           strengths,
                           options->blocks,
                           MAX(options->rank, 0),
                           options->layout,
                           options->save_precision,
                           hints_of(options),
                           options->dry_run ? NULL : options->output,
                           options->overwrite};

  if (!check_has_output(options, error))
    return FALSE;
  if (strengths != NULL && !read_strengths(options->strengths, strengths, count, error))
    return FALSE;

  g_autoptr(GraftLoraReport) report = graft_lora_edit(&request, &progress, error);
  if (report == NULL)
    return FALSE;
  if (arguments->json) {
    print_json(report_to_json(report, request.output));
    return TRUE;
  }
  print_summary(report);
  if (request.rank > 0) {
    print_label("", _("Relative error"));
    printf("%.2f%%\n", 100 * graft_lora_relative_error(report->norm, report->lost));
    print_blocks(report, TRUE);
  }
  if (request.output != NULL)
    printf(_("Saved %s\n"), request.output);
  return TRUE;
}

gboolean
convert_lora(const Arguments *arguments, GError **error)
{
  return check_one_file(arguments, error) && edit(arguments, error);
}

gboolean
merge_loras(const Arguments *arguments, GError **error)
{
  return (arguments->options->files[0] != NULL || check_one_file(arguments, error)) &&
         edit(arguments, error);
}

gboolean
resize_lora(const Arguments *arguments, GError **error)
{
  if (arguments->options->rank == GRAFT_AUTO)
    return graft_refuse(error, _("Resizing needs the new rank. Set --rank."));
  return convert_lora(arguments, error);
}

gboolean
package_lora(const Arguments *arguments, GError **error)
{
  const GraftOptions *options = arguments->options;
  GraftLoraPackage package = {options->files[0],
                              hints_of(options),
                              options->program,
                              options->save_precision,
                              {options->title, options->author, options->licence,
                               options->description, options->trigger, options->strip_settings},
                              options->cover,
                              options->model_card,
                              options->dry_run ? NULL : options->output,
                              options->overwrite};
  g_autoptr(GraftLoraReport) report =
    check_one_file(arguments, error) && check_has_output(options, error)
      ? graft_lora_package(&package, &progress, error)
      : NULL;

  if (report == NULL)
    return FALSE;

  g_auto(GStrv) paths =
    package.output != NULL ? graft_lora_package_list(&package) : g_new0(char *, 1);
  if (arguments->json) {
    json_t *object = report_to_json(report, paths[0]), *files = json_array();

    for (char **path = paths; *path != NULL; path++)
      json_array_append_new(files, graft_json_string(*path));
    json_object_set_new(object, "files", files);
    print_json(object);
    return TRUE;
  }
  print_summary(report);
  print_metadata(report->metadata);
  for (char **path = paths; *path != NULL; path++)
    printf(_("Saved %s\n"), *path);
  return TRUE;
}
