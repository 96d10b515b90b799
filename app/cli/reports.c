/* The plan command: the forecast as text or JSON. */
#include "cli.h"

#include "base/format.h"
#include "train/setup/prepare.h"
#include "train/setup/workload.h"

#include <stdio.h>

static json_t *
memory_to_json(const GraftMemoryUse *use)
{
  return json_pack("{s:I, s:I, s:I, s:I}", "weights_bytes", (json_int_t) use->weights,
                   "arena_bytes", (json_int_t) use->arena, "adapter_bytes",
                   (json_int_t) use->adapter, "other_bytes", (json_int_t) use->other);
}

static json_t *
stages_to_json(const GraftForecast *forecast)
{
  json_t *phases = json_object();

  for (const GraftStageUse *stage = forecast->stages; stage->name != NULL; stage++)
    json_object_set_new(phases, stage->name, json_integer((json_int_t) stage->bytes));
  return phases;
}

static json_t *
phases_to_json(const GraftForecast *forecast)
{
  json_t *phases = json_object();

  for (int phase = 0; phase < GRAFT_FORECAST_PHASES; phase++) {
    const GraftPhaseNeeds *needs = &forecast->phases[phase];

    if (needs->ram > 0)
      json_object_set_new(
        phases, graft_phase_name(phase),
        json_pack("{s:I, s:I, s:o}", "ram_bytes", (json_int_t) needs->ram, "disk_bytes",
                  (json_int_t) needs->disk, "estimated_seconds",
                  needs->seconds > 0 ? graft_json_number(needs->seconds) : json_null()));
  }
  return phases;
}

static json_t *
times_to_json(const GraftForecast *forecast)
{
  json_t *times = json_object();

  for (gsize i = 0; i < (forecast->vram.total > 0 ? G_N_ELEMENTS(forecast->times) : 1); i++)
    json_object_set_new(times, i == 0 ? "device" : graft_modelled_gpus[i - 1].name,
                        json_pack("{s:o, s:o}", "seconds",
                                  graft_json_number(forecast->times[i].seconds), "waiting_seconds",
                                  graft_json_number(forecast->times[i].waiting)));
  return times;
}

json_t *
forecast_to_json(const GraftForecast *forecast)
{
  /* clang-format off */
  return json_pack("{s:b, s:I, s:I, s:I, s:I, s:I, s:I, s:o, s:o, s:o, s:I, s:i, s:i, s:i, s:o,"
                   " s:o, s:I, s:b, s:i, s:i}",
                   "fits", forecast->fits,
                   "vram_bytes", (json_int_t) forecast->vram.total,
                   "ram_bytes", (json_int_t) forecast->ram.total,
                   "disk_bytes", (json_int_t) forecast->disk,
                   "flops_per_step", (json_int_t) MIN(forecast->flops_per_step, 9e18),
                   "upload_bytes_per_step", (json_int_t) forecast->upload_per_step,
                   "trained_parameters", (json_int_t) forecast->trained_parameters,
                   "vram", memory_to_json(&forecast->vram),
                   "ram", memory_to_json(&forecast->ram),
                   "phase_bytes", stages_to_json(forecast),
                   "disk_read_bytes_per_step", (json_int_t) forecast->disk_read_per_step,
                   "blocks", forecast->blocks,
                   "recomputed_blocks", forecast->recomputed_blocks,
                   "elementwise_blocks", forecast->elementwise_blocks,
                   "estimated_step", times_to_json(forecast),
                   "phases", phases_to_json(forecast),
                   "driver_bytes", (json_int_t) forecast->driver_bytes,
                   "driver_measured", forecast->driver_measured,
                   "replicas", forecast->replicas,
                   "samples_per_step", forecast->samples_per_step);
  /* clang-format on */
}

void
print_label(const char *indent, const char *label)
{
  int padding = 28 - (int) (strlen(indent) + g_utf8_strlen(label, -1));

  printf("%s%s%*s", indent, label, MAX(padding, 1), "");
}

void
print_size(const char *indent, const char *label, guint64 bytes)
{
  print_label(indent, label);
  puts(graft_format_bytes(bytes).text);
}

static void
print_uses(const GraftMemoryUse *use)
{
  print_size("  ", _("Model weights"), use->weights);
  print_size("  ", _("Activations"), use->arena);
  print_size("  ", _("LoRA and optimizer"), use->adapter);
  print_size("  ", _("Other"), use->other);
}

/* Pads @text to @width characters, or on the right to minus that. */
static void
print_cell(const char *text, int width)
{
  int more = (int) (strlen(text) - g_utf8_strlen(text, -1));

  printf("%*s", width < 0 ? width - more : width + more, text);
}

static void
print_row(const char *title, const char *ram, const char *disk, const char *duration)
{
  print_cell(title, -42);
  print_cell(ram, 16);
  print_cell(disk, 11);
  print_cell(duration, *duration != '\0' ? 13 : 0);
  putchar('\n');
}

static void
print_phases(const GraftForecast *forecast)
{
  putchar('\n');
  print_row(_("By phase"), _("RAM"), _("Disk"), forecast->fits ? _("Time") : "");
  for (int phase = 0; phase < GRAFT_FORECAST_PHASES; phase++) {
    const GraftPhaseNeeds *needs = &forecast->phases[phase];
    g_autofree char *title = g_strconcat("  ", graft_phase_title(phase), NULL),
                    *duration = graft_format_duration(needs->seconds);
    const char *none = phase == GRAFT_PHASE_CACHING ? "?" : "–"; /* no images were given */

    if (needs->ram > 0)
      print_row(title, graft_format_bytes(needs->ram).text,
                needs->disk > 0 ? graft_format_bytes(needs->disk).text : none,
                forecast->fits && needs->seconds > 0 ? duration : "");
  }
}

static const char *const memory_options[] = {"cache-latents",       "cache-text",
                                             "offload-encoders",    "offload-weights",
                                             "offload-activations", "recompute"};

static gboolean
is_on(const GraftOptions *options, const char *key)
{
  return G_STRUCT_MEMBER(int, options, graft_option_find(key, NULL)->offset) == GRAFT_TOGGLE_ON;
}

static void
print_recomputed(const GraftForecast *forecast)
{
  if (forecast->elementwise_blocks == 0)
    printf(_("on, for %d of %d blocks\n"), forecast->recomputed_blocks, forecast->blocks);
  else if (forecast->recomputed_blocks == 0)
    printf(_("on, for the elementwise work of %d of %d blocks\n"), forecast->elementwise_blocks,
           forecast->blocks);
  else
    printf(_("on, for %d of %d blocks and the others’ elementwise work\n"),
           forecast->recomputed_blocks, forecast->blocks);
}

static void
print_step(const GraftSetup *setup)
{
  const GraftForecast *forecast = &setup->forecast;
  g_autofree char *duration =
    graft_format_duration(graft_forecast_seconds(forecast, 0, setup->options->steps));

  putchar('\n');
  for (gsize i = 0; i < G_N_ELEMENTS(memory_options); i++) {
    print_label("", _(graft_option_find(memory_options[i], NULL)->label));
    printf("--%s ", memory_options[i]);
    if (!is_on(setup->options, memory_options[i]))
      puts("off");
    else if (g_str_equal(memory_options[i], "recompute"))
      print_recomputed(forecast);
    else
      puts("on");
  }
  if (forecast->vram.total > 0)
    print_size("", _("Copied to the GPU per step"), forecast->upload_per_step);
  if (forecast->disk_read_per_step > 0)
    print_size("", _("Read from disk per step"), forecast->disk_read_per_step);
  if (forecast->fits)
    printf(_("Estimated time: %.*f s per step (%.0f%% waiting for copies), and %s in all.\n"),
           forecast->times[0].seconds < 1 ? 2 : forecast->times[0].seconds < 10,
           forecast->times[0].seconds,
           100 * forecast->times[0].waiting / forecast->times[0].seconds, duration);
}

void
print_replicas(const GraftForecast *forecast)
{
  if (forecast->replicas > 1)
    printf(_("%d replicas train together, with an effective batch size of %d. Steps are larger, "
             "not faster, so lower --accumulate or --steps to save time. FLOPs and memory are per "
             "replica.\n"),
           forecast->replicas, forecast->samples_per_step);
}

static void
print_variant(const GraftModel *model, const char *path)
{
  g_autofree char *reason = NULL;
  const GraftVariant *variants = graft_model_list_variants(path, &reason);
  g_autofree char *names =
    graft_variant_list_supported(variants != NULL ? variants : model->variant);

  printf(_("%s If that is wrong, set --variant (%s).\n"), model->variant_reason, names);
}

static void
print_forecast(const GraftSetup *setup)
{
  const GraftForecast *forecast = &setup->forecast;
  const GraftOptions *options = setup->options;
  const char *gpu = setup->device->backend->gpu;
  g_autoptr(GPtrArray) warnings = g_ptr_array_new_with_free_func(g_free);
  g_autoptr(GError) shortage = NULL;

  printf(_("%s on %s in %s at %d px, batch size %d\n"), setup->model->title,
         gpu != NULL ? gpu : _("the CPU"), graft_type_name(setup->device->precision),
         options->resolution, options->batch_size);
  if (setup->model->variant_reason != NULL)
    print_variant(setup->model, options->model);
  if (setup->device->int8)
    puts(_("Frozen linear layers use int8 matmuls."));
  if (setup->device->int8_attention)
    puts(_("Attention takes its scores in int8."));
  print_replicas(forecast);
  printf(_("%u LoRA layers, %.2f million trainable parameters, %.1f GFLOP per step\n\n"),
         setup->lora->adapters->len, (double) forecast->trained_parameters / 1e6,
         forecast->flops_per_step / 1e9);
  if (gpu != NULL) {
    print_size("", _("VRAM"), forecast->vram.total);
    print_uses(&forecast->vram);
    for (const GraftStageUse *stage = forecast->stages; stage->name != NULL; stage++)
      if (options->offload_encoders == GRAFT_TOGGLE_ON)
        print_size("", stage->title, stage->bytes);
    print_size("", forecast->driver_measured ? _("Driver (measured)") : _("Driver (reserved)"),
               forecast->driver_bytes);
    print_size("", _("Free VRAM after the driver"), forecast->vram.free);
  }
  print_size("", _("RAM"), forecast->ram.total);
  print_uses(&forecast->ram);
  print_size("", _("Free RAM"), forecast->ram.free);
  print_size("", _("Disk"), forecast->disk);
  print_size("  ", _("Run folder"), forecast->run_folder);
  print_size("  ", _("Caches"), forecast->disk - forecast->run_folder);
  print_phases(forecast);
  print_step(setup);
  if (setup->device->caveat != NULL)
    printf(_("\nThis plan is for a hypothetical GPU. %s\n"), setup->device->caveat);
  if (gpu == NULL && !graft_model_has_weights(setup->model))
    printf("\n%s\n",
           _("The model’s weights are not on disk, so their size is that of the published files."));
  graft_setup_add_warnings(setup, graft_setup_compare_int8(setup), warnings);
  GRAFT_FOR_EACH (const char, warning, warnings)
    printf("\n%s\n", warning);
  printf("\n%s\n", graft_setup_check_fit(setup, &shortage) ? _("It fits.") : shortage->message);
}

gboolean
report_plan(const Arguments *arguments, GError **error)
{
  const GraftOptions *options = arguments->options;

  /* The captions' lengths shape the plans, but a plan must also work from the configs alone. */
  g_autoptr(GraftSetup) setup = graft_options_has_dataset(options)
                                  ? graft_setup_new(options, GRAFT_LOAD_TEXT, NULL, NULL)
                                  : NULL;
  if (setup == NULL)
    setup = graft_setup_new(options, GRAFT_LOAD_SHAPES, NULL, error);
  if (setup == NULL)
    return FALSE;

  GraftProfile profile = {0}; /* of one pass through the training plan with the most FLOPs */
  graft_profile_count(&profile, setup->device->backend,
                      graft_workload_measure(setup).largest[GRAFT_WORK_TRAIN]);
  if (arguments->json) {
    json_t *plan = json_pack("{s:s, s:s, s:s, s:i, s:s?}", "family", setup->model->name, "device",
                             setup->device->gpu < 0 ? "cpu" : "cuda", "precision",
                             graft_type_name(setup->device->precision), "resolution",
                             setup->options->resolution, "device_problem", setup->device->caveat);

    const GraftVariant *variant = setup->model->variant;

    json_object_update_new(plan, json_pack("{s:s?, s:s?}", "variant",
                                           variant != NULL ? variant->name : NULL, "variant_reason",
                                           setup->model->variant_reason));
    json_object_set_new(plan, "int8_products", json_boolean(setup->device->int8));
    json_object_set_new(plan, "int8_attention", json_boolean(setup->device->int8_attention));
    json_object_set_new(
      plan, "parameters",
      json_pack("{s:I, s:I, s:I}", "denoiser",
                (json_int_t) setup->model->sizes[GRAFT_NETWORK_DENOISER].parameters, "text_encoder",
                (json_int_t) setup->model->sizes[GRAFT_NETWORK_TEXT_ENCODER].parameters, "vae",
                (json_int_t) setup->model->sizes[GRAFT_NETWORK_VAE].parameters));
    for (gsize i = 0; i < G_N_ELEMENTS(memory_options); i++) {
      g_autofree char *key = g_strdelimit(g_strdup(memory_options[i]), "-", '_');
      json_object_set_new(plan, key, json_boolean(is_on(setup->options, memory_options[i])));
    }
    json_object_update_new(plan, forecast_to_json(&setup->forecast));
    if (options->profile)
      json_object_set_new(plan, "profile", profile_to_json(&profile));
    print_json(plan);
  } else {
    print_forecast(setup);
    if (options->profile)
      print_profile(&profile);
  }
  return TRUE;
}
