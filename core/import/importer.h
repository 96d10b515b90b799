/* What the formats share. A format takes each setting that it understands out of its tree, and
 * reports the rest, so that none can be overlooked. */
#pragma once

#include "import/syntax.h"
#include "io/hub/repository.h"
#include "models/aliases.h"

/* A value may count many times, as each folder inherits it. Past this, nothing more is taken, and
 * the import is refused. */
#define GRAFT_MAX_IMPORT_WORK (8 * GRAFT_MAX_IMPORT_BYTES)

#define GRAFT_FULL_RANK 1024 /* the most that --rank takes */

typedef struct {
  GraftImport *result;
  GraftOptions *options; /* the result's */
  char *base;
  json_t *kept;        /* owns what was taken, so that it stays valid */
  GHashTable *shared;  /* the options that graft_carry_shared() has set */
  GPtrArray *unneeded; /* keys */
  GPtrArray *concepts; /* GraftConcept */
  GPtrArray *prompts;
  gsize work; /* the bytes that were taken or read */
  double sample_width, sample_height;
  gint64 images;               /* in an epoch: 0 if unknown, and −1 until they are counted */
  double step_scale;           /* Graft's steps for one of the other trainer's */
  const GraftAliases *family;  /* never NULL; all zeros until it is detected */
  const char *family_name;     /* in Graft, or NULL */
  const GraftRelease *release; /* or NULL */
  const char *name;            /* of the file, in errors */
  const json_t *start;         /* a command's "folder", if it has left the first one */
  GError *refusal; /* the first. Importing goes on after it, but its result is dropped. */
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
#define graft_importer_printf(importer, ...) \
  graft_importer_keep_text(importer, g_strdup_printf(__VA_ARGS__))

/* One short line of @text, for a sentence. */
const char *graft_importer_excerpt(GraftImporter *importer, const char *text);

/* @error may be NULL. */
void graft_importer_fail(GraftImporter *importer, const GError *error);

typedef enum { GRAFT_NOTE_CHANGED, GRAFT_NOTE_DROPPED, GRAFT_NOTE_REFUSAL } GraftNoteKind;

void graft_importer_note(GraftImporter *importer, GraftNoteKind kind, const char *format, ...)
  G_GNUC_PRINTF(3, 4);
#define graft_note_changed(importer, ...) \
  graft_importer_note(importer, GRAFT_NOTE_CHANGED, __VA_ARGS__)
#define graft_note_dropped(importer, ...) \
  graft_importer_note(importer, GRAFT_NOTE_DROPPED, __VA_ARGS__)
#define graft_importer_refuse(importer, ...) \
  graft_importer_note(importer, GRAFT_NOTE_REFUSAL, __VA_ARGS__)

void graft_note_unsupported(GraftSection section, const char *key, const char *value);
void graft_note_replaced(GraftImporter *importer, const char *theirs, const char *ours);

/* Null and empty text count as absent. Numbers and switches may be written as text. A value of the
 * wrong kind is refused. */
json_t *graft_take(GraftSection section, const char *key);
const char *graft_take_text(GraftSection section, const char *key, const char *fallback);
double graft_take_number(GraftSection section, const char *key, double fallback);
gboolean graft_take_flag(GraftSection section, const char *key, gboolean fallback);
GraftSection graft_take_section(GraftSection section, const char *key);

/* Always a list, of which a lone value is the one item. */
json_t *graft_take_list(GraftSection section, const char *key);

/* Arguments such as ["a=1", "b=2"], "a=1 b=2" or "a=1,b=2". */
GraftSection graft_take_keywords(GraftSection section, const char *key);

/* These do nothing for a key that is absent. */
void graft_rename(GraftSection section, const char *from, const char *to);
void graft_inherit(json_t *object, const json_t *above, const char *const *keys);
void graft_discard(GraftSection section, const char *const *keys);

gboolean graft_has_any(const json_t *object, const char *const *keys);

/* Item @index of a @list from @parent. */
GraftSection graft_section_at(GraftSection parent, const json_t *list, gsize index,
                              const char *prefix);

/* A scalar as text, or a list of them with commas between. Anything else is written as JSON. */
const char *graft_importer_text(GraftImporter *importer, const json_t *value);

/* Whether @word matches one of the glob @patterns, which spaces separate. NULL matches nothing. */
gboolean graft_matches(const char *word, const char *patterns);

/* Notes what is left in @section, unless it has no effect. That is so at a value that @usual lists
 * as KEY=VALUE, and for other keys when they are off, zero or empty. The keys among @unneeded share
 * one sentence. */
void graft_note_rest(GraftSection section, const char *usual, const char *unneeded);

/* These set an option. NULL and NaN set nothing. A value that it cannot take is refused, or only
 * noted if it has no bearing on what is learned. */
void graft_carry(GraftImporter *importer, const char *key, const char *text);
void graft_carry_number(GraftImporter *importer, const char *key, double value);
void graft_carry_flag(GraftImporter *importer, const char *key, gboolean value);

/* For what the other trainer sets for each folder or prompt, and Graft once. The first counts. */
void graft_carry_shared(GraftImporter *importer, const char *key, const char *text);

/* These set the option @ours to the value at the key @theirs, or else to their default. */
void graft_copy(GraftSection section, const char *theirs, const char *ours, const char *fallback);
void graft_copy_shared(GraftSection section, const char *theirs, const char *ours,
                       const char *fallback);
void graft_copy_number(GraftSection section, const char *theirs, const char *ours, double fallback);

/* paths.c */

/* What follows the last slash or backslash, of those that do not end @path. */
const char *graft_basename(const char *path);

/* Whether something has the name @text, seen from the working folder. */
gboolean graft_importer_exists(GraftImporter *importer, const char *text);

/* An absolute path, or NULL for NULL. */
const char *graft_importer_resolve(GraftImporter *importer, const char *typed, gboolean is_input);
#define graft_importer_path(importer, typed) graft_importer_resolve(importer, typed, TRUE)

/* A file that the settings name, as text or as its tree of JSON or TOML. One that is not found
 * gives NULL with a note, or is refused if it is needed. NULL gives NULL. */
const char *graft_importer_read(GraftImporter *importer, const char *named, gboolean is_needed);
json_t *graft_importer_read_tree(GraftImporter *importer, const char *named, gboolean is_needed);

/* JSON with any value at its top, or else TOML. The importer owns the tree. */
json_t *graft_importer_parse(GraftImporter *importer, const char *text, const char *name);
gboolean graft_looks_like_json(const char *text);

/* model.c */

/* Finds the family that the @trainer calls @name. If there is none, that is noted. */
void graft_detect_family(GraftImporter *importer, GraftTrainer trainer, const char *name);

/* Finds the family's release that a setting calls @name, which may be NULL. Returns whether there
 * is one. */
gboolean graft_detect_release(GraftImporter *importer, const char *name);

void graft_note_expert(GraftImporter *importer, const char *name);

/* For a family with CLIP and T5, whose other trainer would train the first. */
void graft_note_frozen_clip(GraftImporter *importer);

/* The layers that the @trainer targets in this family by default, or else @usual. */
const char *graft_default_layers(const GraftImporter *importer, GraftTrainer trainer,
                                 const char *usual);
void graft_note_untrainable(GraftImporter *importer, const char *kind);
void graft_importer_check_model(GraftImporter *importer);

/* What to give @option for the model or LoRA that the settings call @text. It may be NULL. */
const char *graft_importer_source(GraftImporter *importer, const GraftOption *option,
                                  const char *text);

/* A @denoiser takes its other parts from the @whole model. Either may be NULL. */
void graft_carry_denoiser(GraftImporter *importer, const char *denoiser, const char *whole);

/* It comes after the model, and counts only for a single file. */
void graft_carry_variant(GraftImporter *importer, const char *variant);

/* The nearest to a quantised @type. */
void graft_carry_quantisation(GraftImporter *importer, const char *type);

/* For a family whose CFG is off at 0 in Graft, and at 1 in other trainers. Above that, some count
 * from 1 and some as Graft does. It comes after the samples. */
void graft_convert_guidance(GraftImporter *importer, gboolean counts_from_one);

/* folders.c */

/* The side of the square for "512", "512x768" or "512,768", or 0 with a note. */
int graft_parse_resolution(GraftImporter *importer, const char *size);

void graft_carry_resolution(GraftImporter *importer, const char *size);

/* Adds the sides in a list such as "512, 640x960". */
void graft_add_resolutions(GraftImporter *importer, GraftResolutions *sides, const char *list);

/* @folder has the paths as the file gives them. @repeats replaces its own. */
typedef struct {
  const char *images, *masks, *prompt, *trigger;
  const char *captions; /* a table of them */
  json_t *references;   /* a list of folders, or NULL */
  double repeats, weight;
  GraftResolutions resolutions;
  gboolean is_flat;          /* the other trainer leaves out its subfolders */
  gboolean ignores_captions; /* it gives every image the prompt */
} GraftForeignFolder;

void graft_importer_add_folder(GraftImporter *importer, const GraftForeignFolder *folder);
/* Of @folder, only the images, the prompt and whether it is flat count. */
void graft_importer_add_class_folder(GraftImporter *importer, const GraftForeignFolder *folder);

/* Text for the front of every caption, as a trigger. */
const char *graft_take_prefix(GraftSection section, const char *key);

/* The @lengths of clips, which the setting @key gives. Returns whether there are any. */
gboolean graft_carry_frame_buckets(GraftImporter *importer, const json_t *lengths, const char *key);

/* For the @extension of the other trainer's captions, which its setting @key gives; or NULL. */
void graft_note_caption_extension(GraftSection section, const char *key, const char *extension);

/* Sets the options from the folders that were added. It comes before the next two. */
void graft_carry_folders(GraftImporter *importer);

/* Images and steps in an epoch, or 0 if the folders are not on this computer. */
gint64 graft_importer_epoch_images(GraftImporter *importer);
double graft_importer_epoch_steps(GraftImporter *importer);

/* recipe.c */

/* Takes the usual keyword arguments of PyTorch's optimizers from @arguments, and notes the rest. */
void graft_carry_optimizer(GraftSection arguments, const char *name, double epsilon);

/* An LR scheduler by its name in diffusers, whose "constant" has no warm-up. */
void graft_carry_schedule(GraftImporter *importer, const char *name, double warmup);

/* A count of the other trainer's steps. */
void graft_carry_steps(GraftImporter *importer, const char *key, double steps);

/* For trainers that give half of their batches to class images, where Graft adds a batch of them to
 * each. With @mixes, a batch has both kinds. It comes after the batch size and before any steps. */
void graft_adjust_for_class_images(GraftImporter *importer, gboolean mixes);

/* Makes up for the launcher's num_processes. It comes after the accumulation. */
void graft_carry_processes(GraftSection section);

/* The learning rates of SDXL's two text encoders. NaN or 0 is for one that is frozen. */
void graft_carry_text_encoder_lrs(GraftImporter *importer, double first, double second);

/* NaN for their −1, which is auto. */
double graft_take_lokr_factor(GraftSection section, const char *key);

/* For a LoKr of whole matrices, which the setting @key asks for. */
void graft_carry_full_rank(GraftImporter *importer, const char *key);
void graft_carry_warmup_ratio(GraftImporter *importer, double share);
void graft_carry_epoch_interval(GraftImporter *importer, const char *key, double epochs);
void graft_carry_precision(GraftImporter *importer, const char *type);
void graft_carry_save_precision(GraftSection section, const char *key);
void graft_carry_pattern(GraftImporter *importer, const char *pattern);

/* For trainers that adapt all of a text encoder, whatever they choose of the denoiser. It comes
 * after both choices. */
void graft_carry_whole_text_encoder(GraftImporter *importer);

/* diffusers' weighting_scheme, with logit_mean, logit_std and mode_scale. */
void graft_carry_weighting_scheme(GraftSection section);
void graft_carry_shift(GraftImporter *importer, double shift);
void graft_carry_flux_shift(GraftImporter *importer);

/* The @texts as alternatives in a regular expression. */
const char *graft_importer_any_of(GraftImporter *importer, const json_t *texts);

void graft_importer_add_prompt(GraftImporter *importer, const char *prompt, double width,
                               double height);
void graft_note_no_buckets(GraftImporter *importer);
void graft_refuse_fine_tuning(GraftImporter *importer);
void graft_refuse_frozen_denoiser(GraftImporter *importer);

/* For another @type of training than a plain LoRA's. NULL refuses nothing. */
void graft_refuse_training(GraftImporter *importer, const char *type);

/* command.c */

/* Returns whether @text has a training command. */
gboolean graft_import_script(GraftImporter *importer, const char *text, const char *name);

/* An object of the flags in @text. */
json_t *graft_importer_parse_flags(GraftImporter *importer, const char *text, const char *name);

/* As argparse does, takes the start of one of the @known flags for the whole. */
void graft_complete_flags(GraftSection flags, const char *known);

/* The formats. */
void graft_import_civitai(GraftSection root);
void graft_import_simpletuner(GraftSection root);
void graft_import_diffusion_pipe(GraftSection root);
void graft_update_onetrainer(GraftSection root);
void graft_import_onetrainer(GraftSection root);
void graft_import_ai_toolkit(GraftSection root);
void graft_import_kohya_ss(GraftSection root);
void graft_import_diffusers(GraftSection flags, const char *script);

/* The arguments of sd-scripts or musubi-tuner. @script is "" if it is unknown. */
void graft_import_sd_scripts(GraftSection arguments, const char *script);

/* A dataset file of those two. Their @arguments give its defaults. */
void graft_import_datasets(GraftSection file, GraftSection arguments);

extern const char graft_usual_dataset_settings[], graft_sd_scripts_flags[];

/* Adds the sample prompts of those two, each a line such as "a cat --w 768 --n blurry". */
void graft_import_prompt_lines(GraftImporter *importer, const char *lines);
