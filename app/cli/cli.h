/* What the parts of graft-cli share. */
#pragma once

#include "job/job.h"

enum { EXIT_BAD_INPUT = 2 };

typedef struct {
  GraftOptions *options;
  const char *operand; /* the argument that is not an option, or NULL */
  const char *output;  /* --output as it was typed, or NULL */
  char **words;        /* all of them, for a command that has no options in the table */
  gboolean json;
} Arguments;

typedef struct {
  const char *name;
  const char *synopsis, *summary; /* the summary is untranslated */
  guint takes;                    /* the flag of its options; GRAFT_FOR_TRAINING brings a preset */
  gboolean (*run)(const Arguments *arguments, GError **error);
  const char *output_help; /* untranslated; for a command whose --output is no run folder */
} Command;

/* arguments.c */
gboolean parse_arguments(const Command *command, char **words, Arguments *arguments,
                         GError **error);
void print_command_help(const Command *command);
void print_option_reference(const Command *commands, gsize count);

/* follow.c: runs a job to its end, showing its events. */
gboolean follow_job(GraftJobWork work, const Arguments *arguments, GError **error);

/* The same for a command that shows its own events: @show gets all but progress and notices. */
typedef void ShowEvent(const GraftEvent *event, gpointer data);
GraftEvent *follow_job_with(GraftJobWork work, const Arguments *arguments, ShowEvent *show,
                            gpointer data); /* gives the last */
gboolean check_not_failed(const GraftEvent *last, GError **error);

void print_json(json_t *value); /* takes it */

/* Names the files that other programs take of the LoRA at @from, if it is published as @to. */
void print_saved(const char *from, const char *to);
json_t *texts_to_json(const GPtrArray *texts);

/* signals.c: if the job @has_events as JSON, even a crash ends them with "failed". */
void catch_signals(gboolean has_events);
gboolean was_interrupted(void);
void release_signals(void); /* whatever the command does next has nothing to save */

/* reports.c */
json_t *forecast_to_json(const GraftForecast *forecast);
void print_replicas(const GraftForecast *forecast); /* nothing for one replica */
void print_label(const char *indent, const char *label);
void print_size(const char *indent, const char *label, guint64 bytes);
gboolean report_plan(const Arguments *arguments, GError **error);
gboolean report_dataset(const Arguments *arguments, GError **error);

/* profile.c */
json_t *profile_to_json(const GraftProfile *profile);
void print_profile(const GraftProfile *profile);

/* grid.c */
gboolean write_grid(const Arguments *arguments, GError **error);

/* cache.c */
gboolean manage_cache(const Arguments *arguments, GError **error);

/* vision.c */
gboolean write_captions(const Arguments *arguments, GError **error);
gboolean write_masks(const Arguments *arguments, GError **error);
gboolean review_images(const Arguments *arguments, GError **error);

/* score.c: the last two take GRAFT_EVENT_SCORED and GRAFT_EVENT_RECOMMENDED. */
gboolean report_scores(const Arguments *arguments, GError **error);
json_t *scores_event_to_json(const GraftEvent *event);
void print_scores_event(const GraftEvent *event);

/* lora.c */
gboolean inspect_lora(const Arguments *arguments, GError **error);
gboolean convert_lora(const Arguments *arguments, GError **error);
gboolean merge_loras(const Arguments *arguments, GError **error);
gboolean resize_lora(const Arguments *arguments, GError **error);
gboolean package_lora(const Arguments *arguments, GError **error);

/* import.c */
gboolean import_settings(const Arguments *arguments, GError **error);

/* benchmark.c */
gboolean report_benchmark(const Arguments *arguments, GError **error);

/* doctor.c */
gboolean report_doctor(const Arguments *arguments, GError **error);

/* For the dataset command. */
void print_line(const char *lead, const char *text);
void print_repeats(const GraftItem *item); /* or that it is held out; and ends the line */

/* What it adds for a dataset format. The first two add keys to the JSON of an item and of all. */
typedef struct {
  void (*describe_item)(const GraftItem *item, json_t *object);
  void (*describe)(const GraftCollection *collection, json_t *object);
  void (*print_item)(const GraftItem *item);
  void (*print_summary)(const GraftCollection *collection, guint n_skipped,
                        const GraftOptions *options);
} FormatPrinter;

/* NULL for a plain folder. */
const FormatPrinter *find_format_printer(const GraftDatasetFormat *format);
