#include "cuda/self-test.h"

#include "base/digest.h"
#include "base/file.h"
#include "cpu/cpu.h"
#include "plan/op-check.h"

#include <glib/gstdio.h>

#define VERSION 2       /* of the trials: raising it makes every card take them again */
#define CHUNK (1 << 12) /* so that small tensors too are cut up */

/* Rounding alone now and then reaches twice a trial's tolerance, and a fault goes far beyond. The
 * tests have fixed values and can be strict; here a false alarm would refuse a sound card. */
#define LENIENCE 4

#define ANY_SIGHT (GRAFT_TRY_RANGES | GRAFT_TRY_MASK)

static const GraftTrialCase streaming[] = {
  {"linear", GRAFT_TRY_LINEAR, {9, 24, 40, TRUE}},
  {"convolution", GRAFT_TRY_CONV, {7, 5, 16, 8, 1, 1, FALSE}},
  {"trained convolution", GRAFT_TRY_CONV, {6, 7, 8, 8, 2, 1, TRUE}},
  {"attention", GRAFT_TRY_ATTENTION, {19, 37, 2, 8, ANY_SIGHT, 2}},
  {"joined tokens", GRAFT_TRY_SEAM, {5, 14, 2, 8, GRAFT_TRY_MASK, 2}},
  {"group norm", GRAFT_TRY_GROUP_NORM, {70, 40, 4, GRAFT_SILU}},
  {"layer norm", GRAFT_TRY_LAYER_NORM, {5, 264}},
  {"gate", GRAFT_TRY_GATE, {9, 24, GRAFT_GELU, 1}},
  {"gated activation", GRAFT_TRY_GATED, {9, 24, GRAFT_TANH_GELU}},
  {"rotary positions", GRAFT_TRY_ROTATE, {9, 2, 16, FALSE}},
  {"rotary positions by halves", GRAFT_TRY_ROTATE, {9, 2, 16, TRUE}},
  {"patches", GRAFT_TRY_PATCH, {4, 6, 8, TRUE}},
  {"fused norm", GRAFT_TRY_FUSED_NORM, {3, 2, 16}},
  {"modulation", GRAFT_TRY_MODULATE, {11, 16}},
  {"upsampling", GRAFT_TRY_UPSAMPLE, {5, 6, 8}},
  {"embedding", GRAFT_TRY_EMBED, {7, 16}},
  {"sinusoid", GRAFT_TRY_SINUSOID, {32}},
  {"dropout", GRAFT_TRY_DROPOUT, {5, 16}},
  {"Kronecker product", GRAFT_TRY_KRONECKER, {3, 2, 8, 4}},
  {"magnitudes", GRAFT_TRY_MAGNITUDES, {5, 8, 8, 8}},
  {"AdamW", GRAFT_TRY_OPTIMISER, {9, 40, GRAFT_OP_ADAMW}},
  {"8-bit AdamW", GRAFT_TRY_OPTIMISER, {64, 64, GRAFT_OP_ADAMW_8BIT}},
  {"Adafactor", GRAFT_TRY_OPTIMISER, {9, 64, GRAFT_OP_ADAFACTOR}},
  {"Prodigy", GRAFT_TRY_OPTIMISER, {9, 40, GRAFT_OP_PRODIGY}},
  {0},
};

static const GraftTrialCase flash[] = {
  {"head size 40", GRAFT_TRY_ATTENTION, {70, 77, 2, 40, 0, 1}},
  {"head size 64", GRAFT_TRY_ATTENTION, {77, 77, 1, 64, GRAFT_TRY_CAUSAL, 1}},
  {"head size 80", GRAFT_TRY_ATTENTION, {33, 70, 1, 80, 0, 2}},
  {"head size 128", GRAFT_TRY_ATTENTION, {70, 99, 1, 128, ANY_SIGHT, 1}},
  {"joined tokens", GRAFT_TRY_SEAM, {13, 22, 1, 128, GRAFT_TRY_MASK, 2}},
  {"head size 160", GRAFT_TRY_ATTENTION, {66, 77, 1, 160, 0, 1}},
  {0},
};

static const GraftTrialCase replayed[] = {
  {"trained convolution", GRAFT_TRY_CONV, {6, 7, 8, 8, 1, 1, TRUE}},
  {"attention", GRAFT_TRY_ATTENTION, {19, 37, 2, 8, GRAFT_TRY_MASK, 2}},
  {"unpacking beside products", GRAFT_TRY_UNPACKING, {9, 32, 4}},
  {0},
};

static const GraftTrialCase implicit[] = {
  {"convolution", GRAFT_TRY_CONV, {7, 10, 40, 16, 1, 1, FALSE}},
  {"halving convolution", GRAFT_TRY_CONV, {6, 7, 8, 136, 2, 0, FALSE}},
  {0},
};

static const GraftTrialCase eight_bits[] = {
  {"int8 product", GRAFT_TRY_INT8, {67, 264, 136}},
  {0},
};

/* By the path's bit. */
static const GraftTrialCase *const path_trials[GRAFT_N_PATHS] = {streaming, flash, replayed,
                                                                 implicit, eight_bits};

typedef struct {
  double error;
  const char *name;
} Worst;

static gboolean
try_cases(GraftBackend *backend, guint paths, const GraftTrialCase *cases, GraftDataType precision,
          Worst *worst, GError **error)
{
  g_autoptr(GraftBackend) cpu = graft_cpu_backend_new(1);

  *worst = (Worst){0, cases->name};
  graft_cuda_backend_configure(backend, (GraftCudaSettings){paths, CHUNK, 0});
  for (const GraftTrialCase *test = cases; test->name != NULL; test++) {
    GraftDataType storage = (test - cases) % 3;
    g_autoptr(GraftTrial) expected = graft_trial_run(test, precision, storage, 0, cpu, error);
    g_autoptr(GraftTrial) actual =
      expected != NULL ? graft_trial_run(test, precision, storage, 0, backend, error) : NULL;

    if (actual == NULL)
      return FALSE;

    double distance = graft_trial_distance(actual, expected);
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
verdict_path(const GraftCudaSystem *system, int card, GraftDataType precision, guint paths)
{
  g_autofree char *identity = graft_cuda_identify(system, card);
  g_autofree char *key =
    g_strdup_printf("%d, %s, %s, %u", VERSION, identity, graft_type_name(precision), paths);

  return g_build_filename(g_get_user_cache_dir(), "graft", "self-tests",
                          graft_digest_hex(graft_digest(key, strlen(key))).text, NULL);
}

/* The file holds one number, as a line of text: the bits of the paths that failed, and above them
 * those of the contests that were lost. */
gboolean
graft_verdict_recall(const GraftCudaSystem *system, int card, GraftDataType precision, guint paths,
                     GraftVerdict *verdict)
{
  g_autofree char *path = verdict_path(system, card, precision, paths);
  g_autofree char *text = graft_file_read_text(path, 64, NULL);
  guint64 bits = 0;
  gboolean known = text != NULL && g_ascii_string_to_unsigned(
                                     g_strstrip(text), 10, 0,
                                     (1U << (GRAFT_N_PATHS + GRAFT_N_CONTESTS)) - 1, &bits, NULL);

  *verdict =
    (GraftVerdict){paths_that_apply(precision, paths), .failed = (guint) bits & GRAFT_ALL_PATHS,
                   .lost = (guint) bits >> GRAFT_N_PATHS};
  return known;
}

/* If this fails, the test is merely taken again. */
static void
remember(const char *path, const GraftVerdict *verdict)
{
  g_autofree char *folder = g_path_get_dirname(path),
                  *text = g_strdup_printf("%u\n", verdict->failed | verdict->lost << GRAFT_N_PATHS);

  if (graft_folder_make(folder, NULL))
    graft_file_write(path, text, strlen(text), NULL);
}

/* In fp32 there is nothing to choose. */
static gboolean
hold_contests(GraftBackend *backend, GraftDataType precision, GraftVerdict *verdict, GError **error)
{
  guint sound = verdict->tried & ~verdict->failed;

  for (GraftContest contest = 0; precision != GRAFT_F32 && contest < GRAFT_N_CONTESTS; contest++) {
    GraftContestSeconds *seconds = &verdict->seconds[contest];

    if (!(sound & graft_contest_path(contest)))
      continue;
    if (!graft_contest_hold(backend, contest, precision, sound, seconds, error))
      return FALSE;
    verdict->held |= 1U << contest;
    verdict->lost |= seconds->library < seconds->own ? 1U << contest : 0;
  }
  return TRUE;
}

gboolean
graft_self_test(GraftBackend *backend, const GraftCudaSystem *system, int card,
                GraftDataType precision, guint paths, GraftVerdict *verdict, GError **error)
{
  g_autofree char *file = verdict_path(system, card, precision, paths);
  double tolerance = LENIENCE * graft_trial_tolerance(precision);
  g_autofree char *complaint = NULL;
  Worst worst;

  *verdict = (GraftVerdict){.tried = paths_that_apply(precision, paths)};
  if (!try_cases(backend, 0, streaming, precision, &worst, error))
    return FALSE;
  verdict->plain_error = worst.error;
  if (worst.error > tolerance) {
    g_unlink(file);
    return graft_fail(error,
                      _("The %s gives wrong results in %s (%s), so Graft will not use it. Update "
                        "NVIDIA’s driver and cuBLAS, undo any overclocking, or choose another "
                        "--precision."),
                      backend->card, graft_type_name(precision), worst.name);
  }

  for (int bit = 0; bit < GRAFT_N_PATHS; bit++) {
    guint path = 1U << bit, sound_so_far = verdict->tried & ~verdict->failed & (path - 1);

    if (!(verdict->tried & path))
      continue;
    if (!try_cases(backend, sound_so_far | path, path_trials[bit], precision, &worst, error)) {
      g_prefix_error(error,
                     _("The self-test of %s broke off; GRAFT_CUDA_WITHOUT=%s leaves it out. "),
                     graft_cuda_path_name(path), graft_cuda_path_name(path));
      return FALSE;
    }
    verdict->path_errors[bit] = worst.error;
    verdict->failed |= worst.error > tolerance ? path : 0;
    if (backend->complaint != NULL) {
      verdict->unavailable |= path;
      verdict->failed |= path;
      g_free(complaint);
      complaint = g_steal_pointer(&backend->complaint);
    }
  }
  if (!hold_contests(backend, precision, verdict, error))
    return FALSE;

  /* What could not be tried is not to be trusted, and is tried again next time. */
  backend->complaint = g_steal_pointer(&complaint);
  if (verdict->unavailable == 0)
    remember(file, verdict);
  else
    g_unlink(file);
  return TRUE;
}
