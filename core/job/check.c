#include "job/check.h"

#include "job/scan-cache.h"
#include "models/catalogue.h"
#include "models/loader.h"
#include "runs/run-folder.h"
#include "train/setup/resolve.h"

#include <glib/gstdio.h>
#include <unistd.h>

#define QUICK_SIDE 512

/* Takes @error. It goes under @key only if it names no option itself. */
static void
note_problem(GraftCheck *check, const char *key, GError *error)
{
  const char *own = graft_error_get_option(error);

  g_hash_table_insert(check->problems, (gpointer) (own != NULL ? own : key),
                      g_strdup(error->message));
  g_error_free(error);
}

static gboolean
check_output(const GraftOptions *options, GError **error)
{
  g_autofree char *existing = g_strdup(options->output);

  if (options->output == NULL)
    return graft_refuse(error, _("Choose a folder for the results."));
  if (!options->resume && graft_run_exists(options))
    return graft_refuse(error, _("This folder already holds a run. Choose a new one."));
  while (!g_file_test(existing, G_FILE_TEST_EXISTS)) {
    g_autofree char *child = existing;
    existing = g_path_get_dirname(child);
  }
  if (!g_file_test(existing, G_FILE_TEST_IS_DIR) || g_access(existing, W_OK) != 0)
    return graft_refuse(error, _("Graft cannot write to “%s”. Choose another folder."), existing);
  return TRUE;
}

static gboolean
check_device(GraftCheck *check, GError **error)
{
  const GraftOptions *options = check->options;
  g_autoptr(GraftCudaSystem) system =
    options->device != GRAFT_DEVICE_CPU ? graft_cuda_system_new(options->cuda_libraries) : NULL;
  g_autoptr(GraftDevice) device = graft_device_open(options, GRAFT_USE_PLANNING, error);

  check->device.lacks_cublas = system != NULL && system->lacks_cublas;
  if (device == NULL && check->device.lacks_cublas) {
    const GraftGpuInfo *gpu = &system->gpus[0];
    guint64 reserved = graft_driver_memory_recall(NULL, 0).of_free;

    /* It is one click from working, so the models are advised for it. */
    check->device.gpu = g_intern_string(gpu->name);
    check->device.memory = gpu->memory;
    check->device.budget = gpu->memory - MIN(gpu->memory, reserved);
    g_clear_error(error);
    return graft_refuse(error, _("The GPU needs NVIDIA’s cuBLAS library. Install it, or choose the "
                                 "folder of a ComfyUI or PyTorch installation."));
  }
  if (device == NULL || system == NULL || device->gpu < 0)
    return device != NULL;

  check->is_assumed = device->caveat != NULL || !system->present;
  check->device.gpu = g_intern_string(device->backend->gpu);
  check->device.memory = device->gpu < system->n_gpus ? system->gpus[device->gpu].memory : 0;
  check->device.budget = device->budget;
  return TRUE;
}

static GraftResolutionOffer
time_resolution(const GraftSetup *setup, int side)
{
  g_autoptr(GraftOptions) options = graft_options_copy(setup->given);
  gboolean is_own = side == setup->options->resolution;

  options->resolution = side;

  g_autoptr(GraftSetup) other = is_own ? NULL : graft_setup_new_like(setup, options);
  const GraftSetup *planned = is_own ? setup : other;

  if (planned == NULL || !graft_forecast_memory_fits(&planned->forecast))
    return (GraftResolutionOffer){.side = side};
  return (GraftResolutionOffer){
    side, planned->forecast.times[0].seconds,
    graft_forecast_seconds(&planned->forecast, 0, planned->options->steps)};
}

/* The flow models know many sizes. The older ones were tuned at one, and must stay near it. */
static void
offer_resolutions(GraftCheck *check, const GraftSetup *setup)
{
  const GraftModel *model = setup->model;
  int full = model->defaults.resolution;
  int quick = model->scheduler->is_flow ? QUICK_SIDE : MAX(QUICK_SIDE, full * 3 / 4 / 64 * 64);

  if (quick >= full || setup->given->resolutions != NULL ||
      !graft_modality_of_spec(model->video)->has_files)
    return;
  check->quick = time_resolution(setup, quick);
  check->full = time_resolution(setup, full);
}

static void
adopt_plan(GraftCheck *check, const GraftSetup *setup)
{
  g_autoptr(GPtrArray) warnings = g_ptr_array_new_with_free_func(g_free);
  GError *error = NULL;

  check->int8 = graft_setup_compare_int8(setup);
  graft_setup_add_warnings(setup, check->int8, warnings);
  g_ptr_array_add(warnings, NULL);
  check->resolved = graft_options_copy(setup->options);
  check->forecast = setup->forecast;
  offer_resolutions(check, setup);
  check->warnings = g_strjoinv("\n", (char **) warnings->pdata);
  if (!graft_setup_check_fit(setup, &error))
    note_problem(check, "output", error);
}

static void
note_usage(GraftUsage *usage, const GraftTrainingData *images)
{
  const GPtrArray *items = images->main->items;
  g_autoptr(GHashTable) repeats = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
  double epoch = 0;

  usage->regularisation = images->regularisation != NULL ? images->regularisation->items->len : 0;
  for (guint i = 0; graft_modality_of_spec(images->spec)->has_files && i < items->len; i++) {
    const GraftItem *item = items->pdata[i];
    double *count = g_hash_table_lookup(repeats, item->image->path);

    if (item->held_out) {
      g_hash_table_add(usage->held_out, g_strdup(item->image->path));
      continue;
    }
    if (count == NULL) /* an image may be in several concepts */
      g_hash_table_insert(repeats, item->image->path, count = g_new0(double, 1));
    *count += item->repeats * item->n_buckets;
    epoch += item->repeats * item->n_buckets;
  }

  g_autoptr(GList) counts = g_hash_table_get_values(repeats);
  for (const GList *count = counts; count != NULL; count = count->next) {
    double share = *(const double *) count->data / epoch;

    usage->least_share = count == counts ? share : MIN(usage->least_share, share);
    usage->most_share = MAX(usage->most_share, share);
  }
}

/* Plans again what @bare was planned for, now for the images that have been scanned. */
static gboolean
plan_with_images(GraftCheck *check, GraftSetup *bare)
{
  g_auto(GraftTrainingData) images = {.spec = bare->model->video};
  GError *error = NULL;

  if (check->scans == NULL || !graft_scans_assemble(check->scans, check->options, &images))
    return FALSE;

  g_autoptr(GraftOptions) options = graft_options_copy(bare->options);
  if (!graft_training_data_prepare_checked(&images, options, bare->model->latents.multiple,
                                           &error)) {
    note_problem(check, "repeats", error);
    return FALSE;
  }
  bare->data = images;

  g_autoptr(GraftSetup) setup = graft_setup_new_like(bare, check->options);
  bare->data = (GraftTrainingData){0};
  if (setup == NULL)
    return FALSE;
  setup->given = graft_options_copy(check->options); /* remedies are tried on these two */
  setup->data = images;
  adopt_plan(check, setup);
  note_usage(&check->usage, &images);
  setup->data = (GraftTrainingData){0};
  return TRUE;
}

/* A setup would scan the folders that its options name. Without any it plans for square images,
 * which need the most. */
static void
plan(GraftCheck *check, const GraftProgress *progress)
{
  g_autoptr(GraftOptions) options = graft_options_copy(check->options);
  GError *error = NULL;

  graft_options_set_key(options, "images", "", NULL);
  graft_options_set_key(options, "concept", "", NULL);

  g_autoptr(GraftSetup) bare = graft_setup_new(options, GRAFT_LOAD_SHAPES, progress, &error);
  if (bare == NULL) {
    note_problem(check, "model", error);
    return;
  }
  if (g_cancellable_is_cancelled(progress->cancellable))
    return;
  check->counted = plan_with_images(check, bare);
  if (check->counted)
    return;
  adopt_plan(check, bare);
  check->resolved->images = g_strdup(check->options->images);
  g_strfreev(check->resolved->concepts);
  check->resolved->concepts = g_strdupv(check->options->concepts);
}

GraftCheck *
graft_check_new(const GraftOptions *options)
{
  GraftCheck check = {options != NULL ? graft_options_copy(options) : graft_options_new(),
                      .usage.held_out =
                        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                      .problems = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free)};
  return g_memdup2(&check, sizeof check);
}

static const GraftFamily *
find_family(const GraftCheck *check)
{
  const char *source = check->options->model;
  const GraftFamily *family =
    check->model != NULL ? check->model->family : graft_catalogue_family_of(source);

  return family != NULL ? family : graft_model_family_of_file(source);
}

void
graft_check_run(gpointer data, GCancellable *cancellable)
{
  GraftCheck *check = data;
  GraftProgress progress = {.cancellable = cancellable};
  GError *error = NULL;

  if (!check_output(check->options, &error))
    note_problem(check, "output", g_steal_pointer(&error));
  if (!check_device(check, &error)) /* the window offers the CPU for any problem of this key */
    g_hash_table_insert(check->problems, "device", g_strdup(error->message));
  g_clear_error(&error);
  if (check->options->model == NULL) {
    g_hash_table_insert(check->problems, "model", g_strdup(_("Choose a model.")));
    return;
  }
  check->variants = graft_model_list_variants(check->options->model, &check->variant_reason);
  check->model = graft_options_open_model(check->options, NULL, GRAFT_LOAD_TEXT, &progress, &error);
  check->family = find_family(check);
  if (check->model == NULL) {
    note_problem(check, "model", error);
    return;
  }
  if (g_hash_table_contains(check->problems, "device"))
    return;

  plan(check, &progress);
  if (check->is_assumed)
    g_hash_table_insert(
      check->problems, "device",
      g_strdup(_("No GPU can be used here, so the forecast assumes one with this VRAM budget.")));
}

void
graft_check_free(gpointer data)
{
  GraftCheck *check = data;

  graft_options_free(check->options);
  g_clear_pointer(&check->model, graft_model_free);
  g_clear_pointer(&check->resolved, graft_options_free);
  g_free(check->variant_reason);
  g_free(check->warnings);
  g_clear_pointer(&check->usage.held_out, g_hash_table_unref);
  g_clear_pointer(&check->scans, g_ptr_array_unref);
  g_hash_table_unref(check->problems);
  g_free(check);
}
