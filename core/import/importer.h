/* What the formats share. A format takes each setting that it understands out of its tree, and
 * reports the rest, so that none can be overlooked. */
#pragma once

#include "import/import.h"
#include "import/syntax.h"
#include "io/repository.h"

/* A value may count many times, as each folder inherits it. Past this, nothing more is taken, and
 * the import is refused. */
#define GRAFT_MAX_IMPORT_WORK (8 * GRAFT_MAX_IMPORT_BYTES)

typedef struct {
  GraftImport *result;
  char *base;
  json_t *kept;        /* owns what was taken, so that it stays valid */
  GHashTable *shared;  /* the options that graft_carry_shared() has set */
  GPtrArray *unneeded; /* keys */
  GPtrArray *concepts; /* GraftConcept */
  GPtrArray *prompts;
  gsize work; /* the bytes that were taken or read */
  double sample_width, sample_height;
  gint64 pictures; /* in an epoch: 0 if unknown, and −1 until they are counted */
} GraftImporter;

/* An object within the file. */
typedef struct {
  GraftImporter *importer;
  json_t *object;     /* NULL counts as empty */
  const char *prefix; /* of its keys, in sentences */
} GraftSection;

/* importer.c */

/* Returns @value or @text, which then last as long as the importer. */
json_t *graft_importer_keep(GraftImporter *importer, json_t *value);
const char *graft_importer_keep_text(GraftImporter *importer, char *text);

void graft_note_changed(GraftImporter *importer, const char *format, ...) G_GNUC_PRINTF(2, 3);
void graft_note_dropped(GraftImporter *importer, const char *format, ...) G_GNUC_PRINTF(2, 3);
void graft_note_lacking(GraftSection section, const char *key, const char *value);
void graft_note_replaced(GraftImporter *importer, const char *theirs, const char *ours);

/* Null and empty text count as absent. Numbers and switches may be written as text. A value of the
 * wrong kind is noted, and gives the @fallback. */
json_t *graft_take(GraftSection section, const char *key);
const char *graft_take_text(GraftSection section, const char *key, const char *fallback);
double graft_take_number(GraftSection section, const char *key, double fallback);
gboolean graft_take_flag(GraftSection section, const char *key, gboolean fallback);
GraftSection graft_take_section(GraftSection section, const char *key);

/* Always a list, of which a lone value is the one item. */
json_t *graft_take_list(GraftSection section, const char *key);

/* Item @index of a @list from @parent. */
GraftSection graft_section_at(GraftSection parent, const json_t *list, gsize index,
                              const char *prefix);

/* A scalar as text, or a list of them with commas between. Anything else is written as JSON. */
const char *graft_importer_text(GraftImporter *importer, const json_t *value);

/* Whether @word matches one of the @patterns, which spaces separate and which may have stars. */
gboolean graft_is_among(const char *word, const char *patterns);

/* Notes what is left in @section, unless it has no effect. That is so at a value that @usual lists
 * as KEY=VALUE, and for other keys when they are off, zero or empty. The keys among @unneeded share
 * one sentence. */
void graft_note_rest(GraftSection section, const char *usual, const char *unneeded);

/* These set an option, or note why they cannot. NULL and NaN set nothing. */
void graft_carry(GraftImporter *importer, const char *key, const char *text);
void graft_carry_number(GraftImporter *importer, const char *key, double value);
void graft_carry_flag(GraftImporter *importer, const char *key, gboolean value);

/* For what the other trainer sets for each folder or prompt, and Graft once. The first counts. */
void graft_carry_shared(GraftImporter *importer, const char *key, const char *text);

typedef struct {
  const char *theirs, *ours;
  const char *fallback; /* their default */
} GraftRule;

/* The @rules end with {0}. */
void graft_carry_rules(GraftSection section, const GraftRule *rules);
void graft_carry_shared_rules(GraftSection section, const GraftRule *rules);

/* An absolute path, or NULL for NULL. */
const char *graft_importer_path(GraftImporter *importer, const char *text);

/* The text of a file that the settings name, or NULL with a note. */
const char *graft_importer_read(GraftImporter *importer, const char *named);

/* folders.c */

/* The side of the square for "512", "512x768" or "512,768", or 0 with a note. */
int graft_importer_side(GraftImporter *importer, const char *size);

/* Adds the sides in a list such as "512, 640x960". */
void graft_importer_add_sides(GraftImporter *importer, GraftResolutions *sides, const char *list);

/* @folder has the paths as the file gives them. @repeats replaces its own. */
typedef struct {
  const char *images, *masks, *reference_images, *prompt, *trigger;
  double repeats, weight;
  GraftResolutions resolutions;
  gboolean is_flat; /* the other trainer leaves out its subfolders */
} GraftForeignFolder;

void graft_importer_add_folder(GraftImporter *importer, const GraftForeignFolder *folder);
/* Of @folder, only the pictures, the prompt and whether it is flat count. */
void graft_importer_add_class_folder(GraftImporter *importer, const GraftForeignFolder *folder);

/* For the @extension of the other trainer's captions, which its setting @key gives; or NULL. */
void graft_note_caption_extension(GraftSection section, const char *key, const char *extension);

/* Sets the options from the folders that were added. It comes before the next two. */
void graft_importer_settle_folders(GraftImporter *importer);

/* Pictures and steps in an epoch, or 0 if the folders are not at hand. */
gint64 graft_importer_pictures(GraftImporter *importer);
double graft_importer_epoch_steps(GraftImporter *importer);

/* recipe.c */

/* Takes the usual keyword arguments of PyTorch's optimisers from @arguments, and notes the rest. */
void graft_carry_optimiser(GraftSection arguments, const char *name, double epsilon);

/* A schedule by its name in diffusers, whose "constant" has no warm-up. */
void graft_carry_schedule(GraftImporter *importer, const char *name, double warmup);
void graft_carry_warmup_share(GraftImporter *importer, double share);
void graft_carry_epoch_interval(GraftImporter *importer, const char *key, double epochs);
void graft_carry_precision(GraftImporter *importer, const char *type);
void graft_carry_pattern(GraftImporter *importer, const char *pattern);

/* For trainers that adapt all of a text encoder, whatever they choose of the denoiser. It comes
 * after both choices. */
void graft_carry_whole_text_encoder(GraftImporter *importer);

/* diffusers' weighting_scheme, with logit_mean, logit_std and mode_scale. */
void graft_carry_weighting_scheme(GraftSection section);
void graft_carry_shift(GraftImporter *importer, double shift);

/* The @texts as alternatives in a regular expression. */
const char *graft_importer_any_of(GraftImporter *importer, const json_t *texts);

void graft_importer_add_prompt(GraftImporter *importer, const char *prompt, double width,
                               double height);
void graft_note_other_model(GraftImporter *importer, const char *kind);
void graft_note_no_buckets(GraftImporter *importer);

/* import.c: JSON with any value at its top. The importer owns it. */
json_t *graft_importer_parse_json(GraftImporter *importer, const char *text, const char *name,
                                  GError **error);

/* The formats. */
void graft_import_onetrainer(GraftSection root);
void graft_import_ai_toolkit(GraftSection root);
void graft_import_kohya_ss(GraftSection root);
void graft_import_diffusers(GraftSection flags, const char *script);

/* The arguments of sd-scripts or musubi-tuner. @script is "" if it is unknown. */
void graft_import_sd_scripts(GraftSection arguments, const char *script);

/* A dataset file of those two. Their @arguments give its defaults. */
void graft_import_datasets(GraftSection file, GraftSection arguments);

extern const char graft_usual_dataset_settings[];

/* Adds the validation prompts of those two, each a line such as "a cat --w 768 --n blurry". */
void graft_import_prompt_lines(GraftImporter *importer, const char *lines);
