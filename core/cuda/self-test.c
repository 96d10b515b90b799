#include "cuda/self-test.h"

#include "base/digest.h"
#include "base/file.h"
#include "cpu/cpu.h"
#include "plan/op-check.h"

#include <glib/gstdio.h>

#define VERSION 2       /* of the checks: raising it makes every GPU take them again */
#define CHUNK (1 << 12) /* so that small tensors too are cut up */

/* Rounding alone now and then reaches twice a check's tolerance, and a fault goes far beyond. The
 * tests have fixed values and can be strict; here a false alarm would refuse a sound GPU. */
#define LENIENCE 4

#define ANY_MASK (GRAFT_CHECK_RANGES | GRAFT_CHECK_MASK)

static const GraftOpCheckCase flash[] = {
  {"head size 40", "attention", {70, 77, 2, 40, 0, 1}},
  {"head size 64", "attention", {77, 77, 1, 64, GRAFT_CHECK_CAUSAL, 1}},
  {"head size 80", "attention", {33, 70, 1, 80, 0, 2}},
  {"head size 128", "attention", {70, 99, 1, 128, ANY_MASK, 1}},
  {"joined tokens", "seam", {13, 22, 1, 128, GRAFT_CHECK_MASK, 2}},
  {"head size 160", "attention", {66, 77, 1, 160, 0, 1}},
  {0},
};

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

static const GraftOpCheckCase eight_bits[] = {
  {"int8 matmul", "int8", {67, 264, 136}},
  {0},
};

/* By the path's bit. */
static const GraftOpCheckCase *const path_checks[GRAFT_N_PATHS] = {graft_basic_op_checks, flash,
                                                                   replayed, implicit, eight_bits};

typedef struct {
  double error;
  const char *name;
} Worst;

static gboolean
try_cases(GraftBackend *backend, guint paths, const GraftOpCheckCase *cases,
          GraftDataType precision, Worst *worst, GError **error)
{
  g_autoptr(GraftBackend) cpu = graft_cpu_backend_new(1);

  *worst = (Worst){0, cases->name};
  graft_cuda_backend_configure(backend, (GraftCudaSettings){paths, CHUNK, 0});
  for (const GraftOpCheckCase *test = cases; test->name != NULL; test++) {
    GraftDataType storage = (test - cases) % 3;
    g_autoptr(GraftOpCheck) expected = graft_op_check_run(test, precision, storage, 0, cpu, error);
    g_autoptr(GraftOpCheck) actual =
      expected != NULL ? graft_op_check_run(test, precision, storage, 0, backend, error) : NULL;

    if (actual == NULL)
      return FALSE;

    double distance = graft_op_check_distance(actual, expected);
    if (distance > worst->error)
      *worst = (Worst){distance, test->name};
  }
  return TRUE;
}

static guint
paths_that_apply(GraftDataType precision, guint paths)
{
  return precision == GRAFT_F32 ? paths & ~(GRAFT_PATH_FLASH_ATTENTION | GRAFT_PATH_IMPLICIT_CONV)
                                : paths;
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

/* The file holds one number, as a line of text: the bits of the paths that failed, and above them
 * those of the autotune cases in which the fast path was the slower. */
gboolean
graft_self_test_recall(const GraftCudaSystem *system, int gpu, GraftDataType precision, guint paths,
                       GraftSelfTestResult *result)
{
  g_autofree char *path = result_path(system, gpu, precision, paths);
  g_autofree char *text = graft_file_read_text(path, 64, NULL);
  guint64 bits = 0;
  gboolean known =
    text != NULL &&
    g_ascii_string_to_unsigned(g_strstrip(text), 10, 0,
                               (1U << (GRAFT_N_PATHS + GRAFT_N_AUTOTUNE_CASES)) - 1, &bits, NULL);

  *result = (GraftSelfTestResult){paths_that_apply(precision, paths),
                                  .failed = (guint) bits & GRAFT_ALL_PATHS,
                                  .slower = (guint) bits >> GRAFT_N_PATHS};
  return known;
}

/* If this fails, the test is merely taken again. */
static void
remember(const char *path, const GraftSelfTestResult *result)
{
  g_autofree char *folder = g_path_get_dirname(path),
                  *text = g_strdup_printf("%u\n", result->failed | result->slower << GRAFT_N_PATHS);

  if (graft_folder_make(folder, NULL))
    graft_file_write(path, text, strlen(text), NULL);
}

/* In fp32 there is nothing to choose. */
static gboolean
autotune(GraftBackend *backend, GraftDataType precision, GraftSelfTestResult *result,
         GError **error)
{
  guint sound = result->tried & ~result->failed;

  for (GraftAutotuneCase which = 0; precision != GRAFT_F32 && which < GRAFT_N_AUTOTUNE_CASES;
       which++) {
    GraftAutotuneSeconds *seconds = &result->seconds[which];

    if (!(sound & graft_autotune_path(which)))
      continue;
    if (!graft_autotune_measure(backend, which, precision, sound, seconds, error))
      return FALSE;
    result->measured |= 1U << which;
    result->slower |= seconds->library < seconds->own ? 1U << which : 0;
  }
  return TRUE;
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
  if (!try_cases(backend, 0, graft_basic_op_checks, precision, &worst, error))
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
    if (!try_cases(backend, sound_so_far | path, path_checks[bit], precision, &worst, error)) {
      g_prefix_error(
        error, _("The self-test of %s could not finish. GRAFT_CUDA_WITHOUT=%s leaves it out. "),
        graft_cuda_path_name(path), graft_cuda_path_name(path));
      return FALSE;
    }
    result->path_errors[bit] = worst.error;
    result->failed |= worst.error > tolerance ? path : 0;
    if (backend->capture_error != NULL) {
      result->unavailable |= path;
      result->failed |= path;
      g_free(capture_error);
      capture_error = g_steal_pointer(&backend->capture_error);
    }
  }
  if (!autotune(backend, precision, result, error))
    return FALSE;

  /* What could not be tried is not to be trusted, and is tried again next time. */
  backend->capture_error = g_steal_pointer(&capture_error);
  if (result->unavailable == 0)
    remember(file, result);
  else
    g_unlink(file);
  return TRUE;
}
