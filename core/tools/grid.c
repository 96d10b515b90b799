#include "tools/grid.h"

#include "base/file.h"
#include "base/format.h"
#include "dataset/caption.h"
#include "lora-files/lora-file.h"
#include "runs/run-folder.h"
#include "runs/stars.h"
#include "train/requests.h"

#include <math.h>

#define USUAL_CHECKPOINTS 8
#define USUAL_SEEDS 4
#define MAX_STRENGTH 10

typedef struct {
  const GraftOptions *options;
  GPtrArray *runs;                   /* GraftOptions; one that is only a file has its `lora` */
  GArray *steps, *strengths, *seeds; /* without steps, each run has its starred or last one */
  GPtrArray *prompts;
} Axes;

/* An index along each axis. */
typedef struct {
  guint at[GRAFT_N_AXES];
  gboolean is_base;
} Place;

static void
axes_clear(Axes *self)
{
  g_ptr_array_unref(self->runs);
  g_array_unref(self->steps);
  g_array_unref(self->strengths);
  g_array_unref(self->seeds);
  g_ptr_array_unref(self->prompts);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Axes, axes_clear)

static gboolean
varies(const Axes *self, GraftAxis axis)
{
  return self->options->grid_columns == (int) axis || self->options->grid_rows == (int) axis;
}

/* The options that were given override the run's own. */
static GraftOptions *
open_run(const GraftOptions *given, const char *path, GError **error)
{
  g_autoptr(GraftOptions) run = graft_options_new();
  g_autofree char *absolute = graft_path_absolute(path, NULL);

  if (graft_path_exists(absolute, GRAFT_RUN_PRESET)) {
    if (!graft_run_load(run, absolute, error) ||
        !graft_options_set_key(run, "output", absolute, error))
      return NULL;
  } else if (g_file_test(absolute, G_FILE_TEST_IS_REGULAR)) {
    run->lora = g_steal_pointer(&absolute);
  } else {
    return graft_refuse_null(error, _("“%s” is neither a run folder nor a LoRA file."), path);
  }
  for (const GraftOption *option = graft_option_table; option->key != NULL; option++) {
    if (!(option->flags & GRAFT_FOR_GRID) || g_str_equal(option->key, "output") ||
        graft_options_is_default(given, option))
      continue;

    g_autofree char *value = graft_options_get(given, option);
    if (!graft_options_set(run, option, value, NULL, error))
      return NULL;
  }
  return g_steal_pointer(&run);
}

static gboolean
open_runs(Axes *self, GError **error)
{
  GStrv files = self->options->files;

  if (files == NULL || files[0] == NULL)
    return graft_refuse(error, _("A grid needs a run folder or a LoRA file."));
  if (files[1] != NULL && !varies(self, GRAFT_AXIS_RUN))
    return graft_refuse(error, _("Several runs need an axis. Set --columns or --rows to “run”."));
  for (char **path = files; *path != NULL; path++) {
    GraftOptions *run = open_run(self->options, *path, error);

    if (run == NULL)
      return FALSE;
    g_ptr_array_add(self->runs, run);
  }
  return TRUE;
}

static gboolean
add_number(Axes *self, GraftAxis axis, const char *word, GError **error)
{
  int step = graft_parse_count(word);
  double strength = 0;
  guint64 seed = 0;

  if (axis == GRAFT_AXIS_CHECKPOINT) {
    g_array_append_val(self->steps, step);
    return step > 0 || graft_refuse(error, _("A checkpoint is given by its step, not “%s”."), word);
  }
  if (axis == GRAFT_AXIS_STRENGTH) {
    if (!graft_parse_double(word, &strength) || fabs(strength) > MAX_STRENGTH)
      return graft_refuse(error, _("A strength is a number from −10 to 10, such as 0.5, not “%s”."),
                          word);
    g_array_append_val(self->strengths, strength);
    return TRUE;
  }
  if (!g_ascii_string_to_unsigned(word, 10, 0, G_MAXUINT64, &seed, NULL))
    return graft_refuse(error, _("A seed is a whole number from 0 up, not “%s”."), word);
  g_array_append_val(self->seeds, seed);
  return TRUE;
}

static gboolean
add_numbers(Axes *self, GraftAxis axis, const char *list, GError **error)
{
  g_auto(GStrv) words = g_strsplit_set(list != NULL ? list : "", ", ", -1);

  for (char **word = words; *word != NULL; word++)
    if (**word != '\0' && !add_number(self, axis, *word, error))
      return FALSE;
  return TRUE;
}

/* A few of the first run's, evenly spaced and ending with its last. */
static void
add_usual_steps(Axes *self)
{
  const GraftOptions *run = self->runs->pdata[0];
  g_autoptr(GArray) all = run->output != NULL ? graft_run_list_lora_steps(run) : NULL;
  guint count = all != NULL ? MIN(all->len, USUAL_CHECKPOINTS) : 0;

  for (guint i = 1; i <= count; i++)
    g_array_append_vals(self->steps, &g_array_index(all, int, i * all->len / count - 1), 1);
}

static gboolean
add_prompts(Axes *self, GError **error)
{
  const GraftOptions *given = self->options, *run = self->runs->pdata[0];
  char *only[] = {run->prompt != NULL ? run->prompt : "", NULL};
  gboolean has_lines =
    run->sample_prompts[0] != NULL && (given->prompt == NULL || given->sample_prompts[0] != NULL);

  for (char **line = has_lines ? run->sample_prompts : only; *line != NULL; line++) {
    GraftPrompt *prompt = graft_prompt_parse(*line, error);

    if (prompt == NULL)
      return FALSE;
    g_ptr_array_add(self->prompts, prompt);
  }
  return TRUE;
}

static guint
count_values(const Axes *self, GraftAxis axis)
{
  const guint counts[GRAFT_N_AXES] = {
    [GRAFT_AXIS_CHECKPOINT] = self->steps->len, [GRAFT_AXIS_STRENGTH] = self->strengths->len,
    [GRAFT_AXIS_PROMPT] = self->prompts->len,   [GRAFT_AXIS_SEED] = self->seeds->len,
    [GRAFT_AXIS_RUN] = self->runs->len,
  };
  return MAX(counts[axis], 1);
}

/* A list that is no axis would lose all but its first value. */
static gboolean
check_lists(const Axes *self, GError **error)
{
  static const char *const names[] = {[GRAFT_AXIS_CHECKPOINT] = "checkpoint",
                                      [GRAFT_AXIS_STRENGTH] = "strength",
                                      [GRAFT_AXIS_PROMPT] = "prompt",
                                      [GRAFT_AXIS_SEED] = "seed"};

  if (self->options->grid_columns == self->options->grid_rows && !varies(self, GRAFT_AXIS_NONE))
    return graft_refuse(error, _("The columns and the rows vary the same thing. Change either."));
  for (GraftAxis axis = GRAFT_AXIS_CHECKPOINT; axis <= GRAFT_AXIS_SEED; axis++)
    if (!varies(self, axis) && count_values(self, axis) > 1 &&
        (axis != GRAFT_AXIS_PROMPT || self->options->sample_prompts[0] != NULL))
      return graft_refuse(error, _("Several values need an axis. Set --columns or --rows to “%s”."),
                          names[axis]);
  return TRUE;
}

static gboolean
read_axes(Axes *self, GError **error)
{
  const GraftOptions *options = self->options;
  const char *usual = varies(self, GRAFT_AXIS_STRENGTH) ? "0.5,0.75,1,1.25" : "1";

  if (!open_runs(self, error) || !add_prompts(self, error) ||
      !add_numbers(self, GRAFT_AXIS_CHECKPOINT, options->grid_checkpoints, error) ||
      !add_numbers(self, GRAFT_AXIS_STRENGTH, options->strengths, error) ||
      !add_numbers(self, GRAFT_AXIS_SEED, options->grid_seeds, error))
    return FALSE;
  if (self->strengths->len == 0)
    add_numbers(self, GRAFT_AXIS_STRENGTH, usual, NULL);
  if (self->steps->len == 0 && varies(self, GRAFT_AXIS_CHECKPOINT))
    add_usual_steps(self);

  guint64 seed = ((const GraftOptions *) self->runs->pdata[0])->seed;
  int seeds = self->seeds->len > 0 ? 0 : varies(self, GRAFT_AXIS_SEED) ? USUAL_SEEDS : 1;
  for (int i = 0; i < seeds; i++, seed++)
    g_array_append_val(self->seeds, seed);
  return check_lists(self, error);
}

static int
step_at(const Axes *self, const GraftOptions *run, guint index)
{
  if (run->lora != NULL)
    return MAX(graft_lora_file_read_steps(run->lora), 0);
  if (self->steps->len > 0)
    return g_array_index(self->steps, int, index);

  g_autoptr(GArray) all = graft_run_list_lora_steps(run);
  int starred = graft_run_starred_step(run);
  return starred > 0 || all->len == 0 ? starred : g_array_index(all, int, all->len - 1);
}

/* A prompt's own seed holds unless seeds are an axis. */
static char *
line_at(const Axes *self, const Place *place, const char *trigger)
{
  GraftPrompt prompt = *(const GraftPrompt *) self->prompts->pdata[place->at[GRAFT_AXIS_PROMPT]];

  if (!prompt.has_seed || varies(self, GRAFT_AXIS_SEED))
    prompt.seed = g_array_index(self->seeds, guint64, place->at[GRAFT_AXIS_SEED]);
  prompt.has_seed = TRUE;

  g_autofree char *line = graft_prompt_format(&prompt);
  return graft_caption_substitute(line, trigger);
}

/* A run that has saved nothing yet stands for the base model. */
static GraftGridCell
make_cell(const Axes *self, const Place *place)
{
  const GraftOptions *run = self->runs->pdata[place->at[GRAFT_AXIS_RUN]];
  int step = place->is_base ? 0 : step_at(self, run, place->at[GRAFT_AXIS_CHECKPOINT]);
  char *lora = place->is_base      ? NULL
               : run->lora != NULL ? g_strdup(run->lora)
                                   : graft_run_find_lora(run, step);

  if (lora == NULL && !place->is_base && (step > 0 || varies(self, GRAFT_AXIS_RUN)))
    return (GraftGridCell){NULL, g_strdup(run->output), step};

  GraftOptions *request = graft_options_copy(run);
  g_strfreev(request->references);
  request->references = graft_request_references(run);
  g_clear_pointer(&request->output, g_free);
  g_free(request->prompt);
  request->prompt = line_at(self, place, run->trigger);
  g_free(request->lora);
  request->lora = lora;
  request->lora_strength =
    lora != NULL ? g_array_index(self->strengths, double, place->at[GRAFT_AXIS_STRENGTH]) : 0;
  return (GraftGridCell){request, lora != NULL ? g_strdup(run->output) : NULL, step};
}

static char *
title_of_run(const Axes *self, guint index)
{
  const GraftOptions *run = self->runs->pdata[index];
  g_autofree char *name = g_filename_display_basename(run->lora != NULL ? run->lora : run->output);
  int step =
    varies(self, GRAFT_AXIS_CHECKPOINT) || self->steps->len > 0 ? 0 : step_at(self, run, 0);

  return step > 0 ? g_strdup_printf(_("%s, step %d"), name, step) : g_steal_pointer(&name);
}

static char *
title_of(const Axes *self, GraftAxis axis, guint index)
{
  if (axis == GRAFT_AXIS_CHECKPOINT && self->steps->len > 0)
    return g_strdup_printf(_("Step %d"), g_array_index(self->steps, int, index));
  if (axis == GRAFT_AXIS_STRENGTH)
    return g_strdup_printf(_("Strength %g"), g_array_index(self->strengths, double, index));
  if (axis == GRAFT_AXIS_SEED)
    return g_strdup_printf(_("Seed %llu"),
                           (unsigned long long) g_array_index(self->seeds, guint64, index));
  if (axis == GRAFT_AXIS_RUN)
    return title_of_run(self, index);
  if (axis != GRAFT_AXIS_PROMPT)
    return g_strdup("");

  g_autofree char *line = graft_prompt_format(self->prompts->pdata[index]);
  return graft_caption_substitute(line, ((const GraftOptions *) self->runs->pdata[0])->trigger);
}

static GStrv
list_titles(const Axes *self, GraftAxis axis, gboolean has_base)
{
  guint count = count_values(self, axis);
  GStrv titles = g_new0(char *, count + 2), next = titles;

  if (has_base)
    *next++ = g_strdup(_("Base model"));
  for (guint i = 0; i < count; i++)
    *next++ = title_of(self, axis, i);
  return titles;
}

static char *
describe_shared(const Axes *self)
{
  static const GraftAxis order[] = {GRAFT_AXIS_RUN, GRAFT_AXIS_CHECKPOINT, GRAFT_AXIS_STRENGTH,
                                    GRAFT_AXIS_SEED, GRAFT_AXIS_PROMPT};
  GString *text = g_string_new(NULL);
  gboolean has_own_seeds = FALSE;

  GRAFT_FOR_EACH (const GraftPrompt, prompt, self->prompts)
    has_own_seeds |= prompt->has_seed && (prompt_index == 0 || varies(self, GRAFT_AXIS_PROMPT));
  for (gsize i = 0; i < G_N_ELEMENTS(order); i++) {
    g_autofree char *part = title_of(self, order[i], 0);

    if (!varies(self, order[i]) && *part != '\0' && (order[i] != GRAFT_AXIS_SEED || !has_own_seeds))
      g_string_append_printf(text, "%s%s", text->len > 0 ? " · " : "", part);
  }
  return g_string_free(text, FALSE);
}

static gboolean
changes_lora(GraftAxis axis)
{
  return axis == GRAFT_AXIS_CHECKPOINT || axis == GRAFT_AXIS_STRENGTH || axis == GRAFT_AXIS_RUN;
}

GraftGrid *
graft_grid_new(const GraftOptions *options, GError **error)
{
  g_auto(Axes) axes = {options,
                       g_ptr_array_new_with_free_func((GDestroyNotify) graft_options_free),
                       g_array_new(FALSE, FALSE, sizeof(int)),
                       g_array_new(FALSE, FALSE, sizeof(double)),
                       g_array_new(FALSE, FALSE, sizeof(guint64)),
                       g_ptr_array_new_with_free_func((GDestroyNotify) graft_prompt_free)};
  GraftAxis across = options->grid_columns, down = options->grid_rows;
  int base_column = options->grid_base && changes_lora(across),
      base_row = options->grid_base && !base_column && changes_lora(down);

  if (!read_axes(&axes, error))
    return NULL;

  int columns = (int) count_values(&axes, across) + base_column,
      rows = (int) count_values(&axes, down) + base_row;
  if ((gint64) columns * rows > GRAFT_MAX_GRID_CELLS)
    return graft_refuse_null(error, _("A grid has at most %d cells, not %d × %d. Remove values."),
                             GRAFT_MAX_GRID_CELLS, columns, rows);

  GraftGrid grid = {columns,
                    rows,
                    describe_shared(&axes),
                    list_titles(&axes, across, base_column),
                    list_titles(&axes, down, base_row),
                    g_new(GraftGridCell, (gsize) columns * rows)};
  for (int i = 0; i < columns * rows; i++) {
    int column = i % columns - base_column, row = i / columns - base_row;
    Place place = {.is_base = column < 0 || row < 0};

    place.at[across] = MAX(column, 0);
    place.at[down] = MAX(row, 0);
    grid.cells[i] = make_cell(&axes, &place);
  }
  return g_memdup2(&grid, sizeof grid);
}

void
graft_grid_free(GraftGrid *grid)
{
  for (int i = 0; i < grid->columns * grid->rows; i++) {
    g_clear_pointer(&grid->cells[i].request, graft_options_free);
    g_free(grid->cells[i].folder);
  }
  g_free(grid->cells);
  g_strfreev(grid->column_titles);
  g_strfreev(grid->row_titles);
  g_free(grid->title);
  g_free(grid);
}

/* By model, so that each is loaded once. The base model comes last, and runs on a LoRA's plans. */
static int
compare_cells(gconstpointer a, gconstpointer b, gpointer cells)
{
  const GraftGridCell *one = (const GraftGridCell *) cells + *(const int *) a,
                      *other = (const GraftGridCell *) cells + *(const int *) b;
  const GraftOptions *first = one->request, *second = other->request;
  const int orders[] = {
    g_strcmp0(first->model, second->model),
    (first->lora == NULL) - (second->lora == NULL),
    second->rank - first->rank, /* a lower rank fits the plans of a higher one */
    g_strcmp0(one->folder, other->folder),
    one->step - other->step,
    g_strcmp0(first->lora, second->lora),
    (first->lora_strength > second->lora_strength) - (first->lora_strength < second->lora_strength),
  };

  for (gsize i = 0; i < G_N_ELEMENTS(orders); i++)
    if (orders[i] != 0)
      return orders[i];
  return 0;
}

GArray *
graft_grid_order(const GraftGrid *grid)
{
  GArray *order = g_array_new(FALSE, FALSE, sizeof(int));

  for (int i = 0; i < grid->columns * grid->rows; i++)
    if (grid->cells[i].request != NULL)
      g_array_append_val(order, i);
  g_array_sort_with_data(order, compare_cells, grid->cells);
  return order;
}
