/* The doctor command: what Graft finds on this computer, and each GPU's self-test. */
#include "cli.h"

#include "base/format.h"
#include "base/host.h"
#include "cpu/cpu.h"
#include "cuda/driver-memory.h"
#include "cuda/self-test.h"
#include "io/video/ffmpeg.h"
#include "tools/install-cublas.h"

#include <stdio.h>

static json_t *
version_to_json(int version)
{
  return version > 0 ? json_sprintf("%d.%d", version / 1000, version % 1000 / 10) : json_null();
}

static json_t *
rates_to_json(const GraftSelfTestResult *result)
{
  json_t *rates = json_object();

  for (int i = 0; i < GRAFT_N_MEASURED_RATES; i++)
    if (result->rates[i] > 0)
      json_object_set_new(rates, graft_rate_name(i), graft_json_number(result->rates[i]));
  return rates;
}

static json_t *
self_test_to_json(const GraftSelfTestResult *result, const char *complaint)
{
  json_t *paths = json_object();

  for (int bit = 0; bit < GRAFT_N_PATHS; bit++)
    if (result->tried & 1U << bit)
      json_object_set_new(paths, graft_cuda_path_name(1U << bit),
                          json_pack("{s:b, s:s?, s:o}", "on", !(result->failed & 1U << bit),
                                    "problem", result->unavailable & 1U << bit ? complaint : NULL,
                                    "error", graft_json_number(result->path_errors[bit])));
  return json_pack("{s:o, s:o, s:o}", "error", graft_json_number(result->plain_error), "paths",
                   paths, "rates", rates_to_json(result));
}

static json_t *
driver_memory_to_json(GraftDriverMemory memory)
{
  return json_pack("{s:b, s:o, s:I, s:I}", "measured", memory.measured, "taken_bytes",
                   memory.measured ? json_integer((json_int_t) memory.taken) : json_null(),
                   "left_of_free_bytes", (json_int_t) memory.of_free, "left_of_budget_bytes",
                   (json_int_t) memory.of_budget);
}

/* Adds a result for each precision to @tests, up to the first that cannot be used. */
static gboolean
test_gpu(const GraftCudaSystem *system, int gpu, json_t *tests, GError **error)
{
  static const GraftDataType precisions[] = {GRAFT_F32, GRAFT_F16, GRAFT_BF16};
  g_autoptr(GraftBackend) backend =
    graft_cuda_system_check_gpu(system, gpu, error)
      ? graft_cuda_backend_new(system, gpu, (GraftCudaSettings){0}, error)
      : NULL;
  GraftSelfTestResult result;

  for (int i = 0; backend != NULL && i < (graft_gpu_has_bf16(&system->gpus[gpu]) ? 3 : 2); i++) {
    if (!graft_self_test(backend, system, gpu, precisions[i],
                         graft_cuda_allowed_paths(&system->gpus[gpu]), &result, error))
      return FALSE;
    json_object_set_new(tests, graft_type_name(precisions[i]),
                        self_test_to_json(&result, backend->capture_error));
  }
  return backend != NULL;
}

static json_t *
ffmpeg_to_json(void)
{
  g_autoptr(GError) problem = NULL;
  g_autofree char *version = graft_ffmpeg_version(&problem);

  return json_pack("{s:s?, s:o}", "version", version, "problem",
                   problem != NULL ? graft_json_string(problem->message) : json_null());
}

/* @error is set if there are GPUs, and none of them can be used. */
static json_t *
system_to_json(const GraftOptions *options, GError **error)
{
  g_autoptr(GraftCudaSystem) system = graft_cuda_system_new(options->cuda_libraries);
  g_autoptr(GraftBackend) cpu = graft_cpu_backend_new(0);
  g_autoptr(GError) first_problem = NULL;
  json_t *gpus = json_array();
  gboolean usable = !system->present;

  for (int i = 0; i < system->n_gpus; i++) {
    const GraftGpuInfo *gpu = &system->gpus[i];
    json_t *tests = json_object();
    g_autoptr(GError) problem = NULL;

    usable |= test_gpu(system, i, tests, &problem);
    json_array_append_new(
      gpus, json_pack(
              "{s:o, s:o, s:o, s:I, s:o, s:o, s:o}", "device", json_sprintf("cuda:%d", i), "name",
              graft_json_string(gpu->name), "architecture", json_sprintf("sm_%d", gpu->generation),
              "vram_bytes", (json_int_t) gpu->memory, "driver_memory",
              driver_memory_to_json(graft_driver_memory_recall(system, i)), "self_test", tests,
              "problem", problem != NULL ? graft_json_string(problem->message) : json_null()));
    if (first_problem == NULL)
      first_problem = g_steal_pointer(&problem);
  }
  if (!usable)
    g_propagate_error(error, g_error_copy(first_problem != NULL ? first_problem : system->problem));

  /* clang-format off */
  return json_pack("{s:s, s:I, s:o, s:o, s:s?, s:o, s:o, s:o, s:o}",
                   "cpu", cpu->identity,
                   "free_ram_bytes", (json_int_t) graft_host_free_memory(),
                   "kernels", version_to_json(system->kernels_version),
                   "driver", version_to_json(system->driver_version),
                   "driver_release", system->driver_release,
                   "cublas", version_to_json(system->cublas_version),
                   "cublas_path", graft_json_string(system->cublas_path),
                   "ffmpeg", ffmpeg_to_json(),
                   "cards", gpus);
  /* clang-format on */
}

static void
print_test(const char *precision, const char *name, gboolean passed, const json_t *test)
{
  const json_t *error = json_object_get(test, "error");

  printf("  %-5s %-24s %s", precision, name,
         passed ? _("passed") : _("FAILED, and is switched off"));
  if (graft_json_get_string(test, "problem") != NULL)
    printf(": %s", graft_json_get_string(test, "problem"));
  else if (json_is_number(error))
    printf(_(" (error %.1e)"), json_number_value(error));
  putchar('\n');
}

static void
print_rate(const char *precision, const char *name, double rate)
{
  gboolean is_memory = g_str_equal(name, graft_rate_name(GRAFT_N_RATES));

  printf("  %-5s %-24s %.0f %s\n", precision, name, rate / (is_memory ? 1e9 : 1e12),
         is_memory ? "GB/s" : "TFLOP/s");
}

static GraftNumberText
size_text(const json_t *object, const char *key)
{
  return graft_format_bytes(json_integer_value(json_object_get(object, key)));
}

static void
print_driver_memory(const json_t *memory)
{
  GraftNumberText taken = size_text(memory, "taken_bytes"),
                  left = size_text(memory, "left_of_free_bytes");

  fputs("  ", stdout);
  if (json_is_true(json_object_get(memory, "measured")))
    printf(_("The driver used %s of VRAM during a run, so %s is reserved for it."), taken.text,
           left.text);
  else
    printf(_("%s of VRAM is reserved for the driver until a run has measured its use."), left.text);
  putchar('\n');
}

static void
print_gpu(const json_t *gpu)
{
  const char *precision, *name;
  json_t *test, *path, *rate;

  printf("\n%s  %s, %s, %s\n", graft_json_get_string(gpu, "device"),
         graft_json_get_string(gpu, "name"), graft_json_get_string(gpu, "architecture"),
         size_text(gpu, "vram_bytes").text);
  json_object_foreach (json_object_get(gpu, "self_test"), precision, test) {
    print_test(precision, "plain-kernels", TRUE, test);
    json_object_foreach (json_object_get(test, "paths"), name, path)
      print_test(precision, name, json_is_true(json_object_get(path, "on")), path);
    json_object_foreach (json_object_get(test, "rates"), name, rate)
      print_rate(precision, name, json_number_value(rate));
  }
  if (graft_json_get_string(gpu, "problem") != NULL)
    printf("  %s\n", graft_json_get_string(gpu, "problem"));
  else
    print_driver_memory(json_object_get(gpu, "driver_memory"));
}

/* A version of CUDA, and the @detail after it. */
static void
print_version(const json_t *report, const char *label, const char *key, const char *detail,
              const char *absent)
{
  const char *version = graft_json_get_string(report, key);

  detail = detail != NULL ? graft_json_get_string(report, detail) : NULL;
  print_label("", label);
  if (version == NULL)
    puts(absent);
  else
    printf("CUDA %s%s%s\n", version, detail != NULL ? ", " : "", detail != NULL ? detail : "");
}

static gboolean
report_system(const Arguments *arguments, GError **error)
{
  g_autoptr(GError) problem = NULL;
  g_autoptr(json_t) report = system_to_json(arguments->options, &problem);
  json_t *gpus = json_object_get(report, "cards"), *ffmpeg = json_object_get(report, "ffmpeg");

  if (arguments->json) {
    print_json(json_incref(report));
  } else {
    print_label("", _("CPU"));
    puts(graft_json_get_string(report, "cpu"));
    print_size("", _("Free RAM"), json_integer_value(json_object_get(report, "free_ram_bytes")));
    print_label("", "FFmpeg");
    puts(graft_json_get_string(
      ffmpeg, graft_json_get_string(ffmpeg, "version") != NULL ? "version" : "problem"));
    print_version(report, _("Graft’s kernels"), "kernels", NULL,
                  _("none: built without a CUDA compiler, for the CPU only"));
    print_version(report, _("NVIDIA’s driver"), "driver", "driver_release", _("not found"));
    if (json_array_size(gpus) > 0)
      print_version(report, "cuBLAS", "cublas", "cublas_path", _("not loaded"));
    else if (problem == NULL)
      printf("\n%s\n", _("No NVIDIA GPU was found, so Graft uses the CPU."));
    for (gsize i = 0; i < json_array_size(gpus); i++)
      print_gpu(json_array_get(gpus, i));
    fflush(stdout);
  }
  return problem == NULL || graft_propagate(error, problem);
}

gboolean
report_doctor(const Arguments *arguments, GError **error)
{
  const GraftOptions *options = arguments->options;

  if (options->install && !follow_job(graft_install_cublas, arguments, error))
    return FALSE;
  return options->benchmark ? report_benchmark(arguments, error) : report_system(arguments, error);
}
