#include "cuda/self-test.h"

#include "base/digest.h"
#include "base/file.h"
#include "cpu/cpu.h"
#include "cuda/attention/attention.h"

#include <glib/gstdio.h>
#include <math.h>

#define VERSION 5       /* of the checks: raising it makes every GPU take them again */
#define CHUNK (1 << 12) /* so that small tensors too are cut up */

/* Rounding alone now and then reaches twice a check's tolerance, and a fault goes far beyond. The
 * tests have fixed values and can be strict; here a false alarm would refuse a sound GPU. */
#define LENIENCE 4

/* What one rounding more or less may do in int8, by tipping some codes to their neighbours. */
#define TIPPED_CODES 4e-3

static const GraftOpCheckCase replayed[] = {
  {"trained convolution", "conv", {6, 7, 8, 8, 1, 1, TRUE}},
  {"attention", "attention", {19, 37, 2, 8, GRAFT_CHECK_MASK, 2}},
  {"unpacking beside matmuls", "unpacking", {9, 32, 4}},
  {0},
};

static const GraftOpCheckCase implicit[] = {
  {"convolution", "conv", {7, 10, 40, 16, 1, 1, FALSE}},
  {"halving convolution", "conv", {6, 7, 8, 136, 2, 0, FALSE}},
  {0},
};

static const GraftOpCheckCase epilogues[] = {
  {"bias and addend", "linear", {9, 24, 40, FALSE}},
  {"GELU epilogue", "frozen-mlp", {9, 24, 40, GRAFT_TANH_GELU}},
  {0},
};

static const GraftOpCheckCase loras[] = {
  {"LoRA", "lora-linear", {35, 72, 80, 16, 1}},
  {"stacked LoRAs", "lora-linear", {9, 40, 24, 16, 3}},
  {"rank 64", "lora-linear", {9, 24, 40, 64, 1}},
  {"rank 128", "lora-linear", {9, 40, 24, 128, 1}},
  {0},
};

static const GraftOpCheckCase loras_by_cublas[] = {
  {"stacked LoRAs by cuBLAS", "lora-linear", {9, 40, 24, 16, 3}},
  {0},
};

static const GraftOpCheckCase fused[] = {
  {"stacked LoRAs", "lora-linear", {35, 72, 24, 8, 3}},
  {"activation", "frozen-mlp", {9, 24, 40, GRAFT_TANH_GELU}},
  {0},
};

static const GraftOpCheckCase eight_bits[] = {
  {"int8 matmul", "lora-linear", {35, 256, 40, 8, 2, TRUE}},
  {"quantising activation", "frozen-mlp", {5, 40, 64, GRAFT_TANH_GELU, TRUE}},
  {"stored codes", "stored-rows", {5, 64, 40}},
  {"quantised weights", "packed", {2, 32, TRUE}},
  {0},
};

static const GraftOpCheckCase square_tiles[] = {
  {"int8 matmul", "int8", {35, 72, 104}},
  {0},
};

static const GraftOpCheckCase *
checks_of(GraftCudaPath path, double *inexactness)
{
  *inexactness = 0;
  switch (path) {
  case GRAFT_PATH_WIDE_ACCESS:
    return graft_basic_op_checks;
  case GRAFT_PATH_GRAPH_REPLAY:
    return replayed;
  case GRAFT_PATH_IMPLICIT_CONV:
  case GRAFT_PATH_SHORT_CONV:
    return implicit;
  case GRAFT_PATH_CUBLASLT:
    return epilogues;
  case GRAFT_PATH_FUSED_LORA:
    return loras;
  case GRAFT_PATH_FUSED_MATMUL:
    return fused;
  case GRAFT_PATH_INT8_SQUARE:
    *inexactness = TIPPED_CODES;
    return square_tiles;
  case GRAFT_PATH_INT8:
    *inexactness = TIPPED_CODES;
    return eight_bits;
  default:
    return graft_cuda_attention_checks(path, inexactness);
  }
}

typedef struct {
  double error;
  const char *name;
} Worst;

static gboolean
try_cases(GraftBackend *backend, GraftCudaSettings settings, const GraftOpCheckCase *cases,
          GraftDataType precision, Worst *worst, GError **error)
{
  g_autoptr(GraftBackend) cpu = graft_cpu_backend_new(1);

  graft_cuda_backend_configure(backend, settings);
  for (const GraftOpCheckCase *test = cases; test->name != NULL; test++) {
    GraftDataType storage = (test - cases) % 3;
    g_autoptr(GraftOpCheck) expected = graft_op_check_run(test, precision, storage, 0, cpu, error);
    g_autoptr(GraftOpCheck) actual =
      expected != NULL ? graft_op_check_run(test, precision, storage, 0, backend, error) : NULL;

    if (actual == NULL)
      return FALSE;

    double distance = graft_op_check_distance(actual, expected);
    if (settings.forced == GRAFT_PATH_CUDNN_ATTENTION) { /* its determinism is only a promise */
      g_autoptr(GraftOpCheck) again =
        graft_op_check_run(test, precision, storage, 0, backend, error);

      if (again == NULL)
        return FALSE;
      distance = graft_op_check_distance(again, actual) == 0 ? distance : INFINITY;
    }
    if (distance > worst->error)
      *worst = (Worst){distance, test->name};
  }
  return TRUE;
}

/* Where cuDNN declines or fails, our kernels' results would say nothing about it. */
static gboolean
try_path(GraftBackend *backend, GraftCudaSettings settings, const GraftOpCheckCase *cases,
         GraftDataType precision, Worst *worst, GError **error)
{
  GraftCudnn *cudnn = ((GraftCudaBackend *) backend)->cudnn;

  *worst = (Worst){0, cases->name};
  if (settings.forced == GRAFT_PATH_FUSED_LORA && /* autotuning may choose this way too */
      !try_cases(backend, (GraftCudaSettings){settings.paths, CHUNK, GRAFT_PATH_PLAIN},
                 loras_by_cublas, precision, worst, error))
    return FALSE;
  if (settings.forced != GRAFT_PATH_CUDNN_ATTENTION)
    return try_cases(backend, settings, cases, precision, worst, error);
  graft_cudnn_begin_trial(cudnn);

  gboolean has_finished = try_cases(backend, settings, cases, precision, worst, error);
  if (!graft_cudnn_end_trial(cudnn))
    worst->error = INFINITY;
  return has_finished;
}

static guint
paths_that_apply(GraftDataType precision, guint paths)
{
  if (precision == GRAFT_F32)
    return paths & (GRAFT_PATH_WIDE_ACCESS | GRAFT_PATH_GRAPH_REPLAY | GRAFT_PATH_INT8 |
                    GRAFT_PATH_INT8_SQUARE);
  return precision == GRAFT_F16 ? paths & ~GRAFT_PATH_CUDNN_ATTENTION : paths;
}

static char *
result_path(const GraftCudaSystem *system, int gpu, GraftDataType precision, guint paths)
{
  g_autofree char *identity = graft_cuda_identify(system, gpu);
  g_autofree char *key =
    g_strdup_printf("%d, %s, %s, %u", VERSION, identity, graft_type_name(precision), paths);

  return g_build_filename(g_get_user_cache_dir(), "graft", "self-tests",
                          graft_digest_hex(graft_digest(key, strlen(key))).text, NULL);
}

#define GROUP "Self-test"

/* The key file holds the bits of the paths that failed, and the rates. */
gboolean
graft_self_test_recall(const GraftCudaSystem *system, int gpu, GraftDataType precision, guint paths,
                       GraftSelfTestResult *result)
{
  g_autofree char *path = result_path(system, gpu, precision, paths);
  g_autofree char *text = graft_file_read_text(path, 4096, NULL);
  g_autoptr(GKeyFile) file = g_key_file_new();
  g_autoptr(GError) damage = NULL;

  *result = (GraftSelfTestResult){.tried = paths_that_apply(precision, paths)};
  if (text == NULL || !g_key_file_load_from_data(file, text, -1, G_KEY_FILE_NONE, NULL))
    return FALSE;
  result->failed = g_key_file_get_integer(file, GROUP, "failed", &damage) & GRAFT_ALL_PATHS;
  for (int i = 0; i < GRAFT_N_MEASURED_RATES; i++) {
    double rate = g_key_file_get_double(file, GROUP, graft_rate_name(i), NULL);
    result->rates[i] = isfinite(rate) && rate >= 1 ? rate : 0;
  }
  return damage == NULL;
}

/* If this fails, the test is merely taken again. */
static void
remember(const char *path, const GraftSelfTestResult *result)
{
  g_autofree char *folder = g_path_get_dirname(path);
  g_autoptr(GKeyFile) file = g_key_file_new();

  g_key_file_set_integer(file, GROUP, "failed", (int) result->failed);
  for (int i = 0; i < GRAFT_N_MEASURED_RATES; i++)
    g_key_file_set_double(file, GROUP, graft_rate_name(i), result->rates[i]);

  g_autofree char *text = g_key_file_to_data(file, NULL, NULL);
  if (graft_folder_make(folder, NULL))
    graft_file_write(path, text, strlen(text), NULL);
}

gboolean
graft_self_test(GraftBackend *backend, const GraftCudaSystem *system, int gpu,
                GraftDataType precision, guint paths, GraftSelfTestResult *result, GError **error)
{
  g_autofree char *file = result_path(system, gpu, precision, paths);
  double tolerance = LENIENCE * graft_op_check_tolerance(precision);
  g_autofree char *capture_error = NULL;
  Worst worst;

  *result = (GraftSelfTestResult){.tried = paths_that_apply(precision, paths)};
  if (!try_path(backend, (GraftCudaSettings){0, CHUNK, 0}, graft_basic_op_checks, precision, &worst,
                error))
    return FALSE;
  result->plain_error = worst.error;
  if (worst.error > tolerance) {
    g_unlink(file);
    return graft_fail(error,
                      _("The %s gives wrong results in %s (%s), so Graft will not use it. Update "
                        "NVIDIA’s driver and cuBLAS, undo any overclocking, or choose another "
                        "--precision."),
                      backend->gpu, graft_type_name(precision), worst.name);
  }

  for (int bit = 0; bit < GRAFT_N_PATHS; bit++) {
    guint path = 1U << bit, sound_so_far = result->tried & ~result->failed & (path - 1);

    if (!(result->tried & path))
      continue;

    double inexactness = 0;
    const GraftOpCheckCase *cases = checks_of(path, &inexactness);
    if (!try_path(backend, (GraftCudaSettings){sound_so_far | path, CHUNK, path}, cases, precision,
                  &worst, error)) {
      g_prefix_error(
        error, _("The self-test of %s could not finish. GRAFT_CUDA_WITHOUT=%s leaves it out. "),
        graft_cuda_path_name(path), graft_cuda_path_name(path));
      return FALSE;
    }
    result->path_errors[bit] = worst.error;
    result->failed |= worst.error > tolerance + inexactness ? path : 0;
    if (backend->capture_error != NULL) {
      result->unavailable |= path;
      result->failed |= path;
      g_free(capture_error);
      capture_error = g_steal_pointer(&backend->capture_error);
    }
  }
  graft_cuda_backend_configure(
    backend, (GraftCudaSettings){result->tried & ~result->failed, GRAFT_CUDA_CHUNK, 0});
  if (!graft_rates_measure(backend, precision, result->rates, error))
    return FALSE;

  /* What could not be tried is not to be trusted, and is tried again next time. */
  backend->capture_error = g_steal_pointer(&capture_error);
  if (result->unavailable == 0)
    remember(file, result);
  else
    g_unlink(file);
  return TRUE;
}
