/* The smallest change that makes a run fit, or much faster. Each is tried by planning again. */
#include "base/format.h"
#include "train/setup/prepare.h"

#define MUCH_FASTER 1.25
#define WORTH_INT8 1.15 /* a smaller gain is within the error of the estimates */
#define AMPLE_MEMORY ((guint64) 1 << 50)

static gboolean
fits_with(const GraftSetup *setup, GraftOptions *options)
{
  g_autoptr(GraftSetup) other = graft_setup_new_like(setup, options);
  return other != NULL && graft_forecast_memory_fits(&other->forecast);
}

static gboolean
fits_if(const GraftSetup *setup, const GraftOptions *base, const char *key, const char *value)
{
  g_autoptr(GraftOptions) options = graft_options_copy(base);
  const GraftOption *option = graft_option_find(key, NULL);
  g_autofree char *before = graft_options_get(options, option);

  return !g_str_equal(before, value) && graft_options_set(options, option, value, NULL, NULL) &&
         fits_with(setup, options);
}

/* The largest multiple of @step below the option's value that fits; 0 if none does. */
static int
largest_that_fits(const GraftSetup *setup, const GraftOptions *base, const char *key, int value,
                  int least, int step)
{
  int low = least / step - 1, high = (value - 1) / step;

  for (gboolean first = TRUE; low < high; first = FALSE) {
    int middle = first ? low + 1 : (low + high + 1) / 2; /* first, whether any will do */
    g_autofree char *text = g_strdup_printf("%d", middle * step);

    if (fits_if(setup, base, key, text))
      low = middle;
    else
      high = middle - 1;
  }
  return low * step >= least ? low * step : 0;
}

/* Those that change the result least come first. */
static char *
find_recipe_change(const GraftSetup *setup, const GraftOptions *base)
{
  static const struct {
    const char *key, *value, *flag;
    gboolean needs_gpu;
  } changes[] = {
    {"precision", "auto", "--precision auto", FALSE},
    {"weights", "int8", "--weights int8", FALSE},
    {"int8-products", "on", "--int8-products", TRUE},
    {"weights", "nf4", "--weights nf4", FALSE},
  };
  const GraftOptions *options = setup->options;
  int value = largest_that_fits(setup, base, "batch-size", options->batch_size, 1, 1);
  int samples = options->batch_size * options->accumulate; /* in a step, which stay as many */

  while (value > 0 && samples % value != 0)
    value--;
  if (value > 0)
    return g_strdup_printf("--batch-size %d --accumulate %d", value, samples / value);
  for (gsize i = 0; i < G_N_ELEMENTS(changes); i++)
    if ((setup->device->gpu >= 0 || !changes[i].needs_gpu) &&
        fits_if(setup, base, changes[i].key, changes[i].value))
      return g_strdup(changes[i].flag);
  if ((value = largest_that_fits(setup, base, "resolution", options->resolution, 256, 64)) > 0)
    return g_strdup_printf("--resolution %d", value);
  if ((value = largest_that_fits(setup, base, "rank", options->rank, 1, 1)) > 0)
    return g_strdup_printf("--rank %d", value);
  return NULL;
}

/* The toggles come first, since they leave the result as it is. */
static char *
find_change(const GraftSetup *setup)
{
  static const char *const toggles[] = {"offload-encoders", "recompute", "offload-weights",
                                        "offload-activations"};
  g_autoptr(GraftOptions) freed = graft_options_copy(setup->given);
  g_autoptr(GString) flags = g_string_new(NULL);

  for (gsize i = 0; i < G_N_ELEMENTS(toggles); i++) {
    if (fits_if(setup, setup->given, toggles[i], "auto"))
      return g_strdup_printf("--%s auto", toggles[i]);
    if (!graft_options_is_default(freed, graft_option_find(toggles[i], NULL)))
      g_string_append_printf(flags, "--%s auto ", toggles[i]);
    graft_options_set_key(freed, toggles[i], "auto", NULL);
  }
  if (flags->len > 0 && fits_with(setup, freed))
    return g_strndup(flags->str, flags->len - 1);

  g_autofree char *change = find_recipe_change(setup, freed);
  return change != NULL ? g_strconcat(flags->str, change, NULL) : NULL;
}

/* How many times as fast int8 matmul makes a step when no memory is short and none is saved. One
 * shape stands for the dataset's, which keeps this quick. */
static double
find_int8_gain(const GraftSetup *setup)
{
  GraftDevice device = *setup->device;
  GraftSetup roomy = {.device = &device};
  g_autoptr(GraftOptions) options = graft_options_copy(setup->given);

  device.budget = device.host_budget = AMPLE_MEMORY;
  for (const char *const *key =
         GRAFT_STRINGS("cache-latents", "cache-text", "offload-encoders", "offload-weights",
                       "offload-activations", "recompute");
       *key != NULL; key++)
    graft_options_set_key(options, *key, "auto", NULL);
  graft_options_set_key(options, "images", "", NULL);
  graft_options_set_key(options, "concept", "", NULL);

  options->int8_matmul = FALSE;
  double without = graft_setup_estimate_step(&roomy, options);
  options->int8_matmul = TRUE;
  double with = graft_setup_estimate_step(&roomy, options);
  return with > 0 ? without / with : 0;
}

GraftInt8Times
graft_setup_compare_int8(const GraftSetup *setup)
{
  const GraftDevice *device = setup->device;
  GraftInt8Times times = {0};

  if (device->gpu < 0 || !(graft_device_paths(device) & GRAFT_PATH_INT8))
    return times;
  times.gain = find_int8_gain(setup);
  times.is_recommended = times.gain >= WORTH_INT8;
  if (!graft_forecast_memory_fits(&setup->forecast))
    return times;

  g_autoptr(GraftOptions) options = graft_options_copy(setup->given);
  options->int8_matmul = !device->int8;

  double own = setup->forecast.times[0].seconds, other = graft_setup_estimate_step(setup, options);
  if (other > 0) {
    times.without = device->int8 ? other : own;
    times.with = device->int8 ? own : other;
  }
  return times;
}

static void
propose_int8_matmul(const GraftDevice *device, GraftInt8Times int8, GPtrArray *warnings)
{
  GraftNumberText with = graft_format_step(int8.with), without = graft_format_step(int8.without);

  if (!device->int8 && int8.is_recommended && int8.with < int8.without)
    graft_add_message(warnings,
                      _("By estimate, a step would take %s with --int8-products, instead of %s. "
                        "That runs the frozen linear layers in 8 bits, which is less exact."),
                      with.text, without.text);
  if (!device->int8 || int8.with <= int8.without || g_str_equal(with.text, without.text))
    return;
  graft_add_message(
    warnings,
    graft_cuda_backend_has_rate(device->backend, device->precision, GRAFT_RATE_INT8_MATMUL)
      ? _("At the rates measured on this GPU, a step takes %s with int8 matmul and %s without. "
          "Leave out --int8-products.")
      : _("By estimate, a step on this GPU takes %s with int8 matmul and %s without. "
          "Leave out --int8-products."),
    with.text, without.text);
}

static void
propose_int8_weights(const GraftSetup *setup, GPtrArray *warnings)
{
  const GraftForecast *forecast = &setup->forecast;

  if (setup->device->int8 || setup->options->weights != GRAFT_STORAGE_AS_STORED ||
      (setup->options->offload_weights != GRAFT_TOGGLE_ON && forecast->recomputed_blocks == 0))
    return;

  g_autoptr(GraftOptions) options = graft_options_copy(setup->given);
  options->weights = GRAFT_STORAGE_INT8;

  double seconds = graft_setup_estimate_step(setup, options);
  double gain = seconds > 0 ? forecast->times[0].seconds / seconds : 0;
  if (gain >= MUCH_FASTER)
    graft_add_message(warnings,
                      _("By estimate, --weights int8 would be %.1f times as fast. It rounds "
                        "the model’s frozen weights."),
                      gain);
}

void
graft_setup_propose(const GraftSetup *setup, GraftInt8Times int8, GPtrArray *warnings)
{
  if (!setup->forecast.fits || setup->forecast.gpu == NULL)
    return;
  propose_int8_matmul(setup->device, int8, warnings);
  propose_int8_weights(setup, warnings);
}

/* No setting helps where decoding one image takes more RAM than is lacking. */
static char *
advise_without_flags(const GraftSetup *setup, gboolean on_gpu)
{
  const GraftMemoryUse *ram = &setup->forecast.ram;
  const GraftImageFile *largest = graft_training_data_find_largest(&setup->data);
  guint64 bytes = largest != NULL ? graft_size_pixels(largest->size) * GRAFT_DECODING_BYTES : 0;

  if (on_gpu || largest == NULL || bytes < ram->total - ram->free)
    return g_strdup(_("No one setting makes it fit: free some memory, or choose a smaller model."));
  return g_strdup_printf(_("Decoding “%s”, which is %d×%d, takes %s. Scale that image down."),
                         largest->path, largest->size.width, largest->size.height,
                         graft_format_bytes(bytes).text);
}

gboolean
graft_setup_check_fit(const GraftSetup *setup, GError **error)
{
  const GraftForecast *forecast = &setup->forecast;
  gboolean on_gpu = forecast->vram.total > forecast->vram.free;
  const GraftMemoryUse *memory = on_gpu ? &forecast->vram : &forecast->ram;

  if (forecast->fits)
    return TRUE;
  if (graft_forecast_memory_fits(forecast))
    return graft_refuse_option(
      error, "output",
      _("The run folder needs %s, and its disk has %s free. Choose another "
        "--output, or raise --checkpoint-every."),
      graft_format_bytes(forecast->run_folder).text, graft_format_bytes(forecast->free_disk).text);

  GraftNumberText needed = graft_format_bytes(memory->total),
                  spare = graft_format_bytes(memory->free);
  g_autofree char *flags = find_change(setup);
  g_autofree char *remedy = flags != NULL ? g_strdup_printf(_("It would fit with %s."), flags)
                                          : advise_without_flags(setup, on_gpu);

  if (on_gpu)
    return graft_refuse_option(
      error, "vram",
      _("The run needs %s of VRAM, and %s is free once the driver has its share. %s"), needed.text,
      spare.text, remedy);
  if (forecast->gpu != NULL && memory->arena > 0)
    return graft_refuse_option(
      error, "ram",
      _("The run needs %s of RAM, %s of it for activations that are offloaded "
        "from the GPU, and %s is free. %s"),
      needed.text, graft_format_bytes(memory->arena).text, spare.text, remedy);
  return graft_refuse_option(error, "ram", _("The run needs %s of RAM, and %s is free. %s"),
                             needed.text, spare.text, remedy);
}
