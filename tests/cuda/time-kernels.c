/* Times single operations on the first card, forward and backward. It prints a table, which
 * time_pytorch.py reads. */
#include "real-sizes.h"

#include "cuda/cuda.h"

#include <stdio.h>

#define REPEATS 20
#define ROUNDS 5

static const GraftOp timed_ops[][2] = {
  [GRAFT_TRY_LINEAR] = {GRAFT_OP_MATMUL, GRAFT_OP_MATMUL},
  [GRAFT_TRY_INT8] = {GRAFT_OP_MATMUL, GRAFT_OP_MATMUL},
  [GRAFT_TRY_CONV] = {GRAFT_OP_CONV, GRAFT_OP_CONV_INPUT_GRAD},
  [GRAFT_TRY_ATTENTION] = {GRAFT_OP_ATTENTION, GRAFT_OP_ATTENTION_GRAD},
  [GRAFT_TRY_GROUP_NORM] = {GRAFT_OP_GROUP_NORM, GRAFT_OP_GROUP_NORM_GRAD},
  [GRAFT_TRY_LAYER_NORM] = {GRAFT_OP_LAYER_NORM, GRAFT_OP_LAYER_NORM_GRAD},
};

static GraftBackend untimed; /* the back end's own functions */
static const GraftOp *wanted;
static double microseconds[2]; /* forward and backward; negative until measured */

/* The best round counts. A recording keeps the cost of launching out of the time. */
static double
time_call(GraftBackend *card, const GraftCall *call)
{
  GraftRecording *recording = NULL;
  gint64 best = G_MAXINT64;

  if (untimed.begin_recording(card)) {
    for (int i = 0; i < REPEATS; i++)
      untimed.compute(card, call);
    recording = untimed.end_recording(card);
  }
  for (int round = 0; round < ROUNDS && card->wait(card, NULL); round++) {
    gint64 started = g_get_monotonic_time();

    if (recording != NULL)
      card->replay(card, recording);
    for (int i = 0; recording == NULL && i < REPEATS; i++)
      untimed.compute(card, call);
    card->wait(card, NULL); /* a failure stays, and the trial reports it */
    best = MIN(best, g_get_monotonic_time() - started);
  }
  if (recording != NULL)
    card->forget(card, recording);
  return (double) best / REPEATS;
}

static void
compute_and_time(GraftBackend *card, const GraftCall *call)
{
  int pass = call->node->backward ? 1 : 0;

  untimed.compute(card, call);
  if (call->node->op == wanted[pass] && microseconds[pass] < 0)
    microseconds[pass] = time_call(card, call);
}

static gboolean
time_case(GraftBackend *card, const GraftTrialCase *test, const char *suffix, guint paths,
          GraftDataType precision, GError **error)
{
  g_autofree char *name = g_strconcat(test->name, suffix, NULL);

  graft_cuda_backend_configure(card, (GraftCudaSettings){paths, GRAFT_CUDA_CHUNK, 0});
  wanted = timed_ops[test->kind];
  microseconds[0] = microseconds[1] = -1;

  g_autoptr(GraftTrial) trial = graft_trial_run(test, precision, precision, 0, card, error);
  if (trial == NULL)
    return FALSE;
  if (MIN(microseconds[0], microseconds[1]) < 0)
    return graft_fail(error, "%s did not run the operation to be timed", test->name);
  printf("%-24s ", name);
  for (gsize i = 0; i < G_N_ELEMENTS(test->sizes); i++)
    printf("%s%d", i > 0 ? "," : "", test->sizes[i]);
  printf("\t%9.1f %9.1f\n", microseconds[0], microseconds[1]);
  fflush(stdout);
  return TRUE;
}

static gboolean
time_cases(GraftBackend *card, GraftDataType precision, GError **error)
{
  guint paths = graft_cuda_allowed_paths();

  untimed = *card;
  card->compute = compute_and_time;
  card->begin_recording = NULL;

  printf("# %s: operation, sizes, and microseconds forward and backward\n",
         graft_type_name(precision));
  for (const GraftTrialCase *test = real_sizes; test->name != NULL; test++) {
    if (!time_case(card, test, "", paths, precision, error) ||
        (test->kind == GRAFT_TRY_CONV &&
         !time_case(card, test, "-unfolded", paths & ~GRAFT_PATH_IMPLICIT_CONV, precision, error)))
      return FALSE;
  }
  return TRUE;
}

int
main(void)
{
  g_autoptr(GError) error = NULL;
  g_autoptr(GraftCudaSystem) cuda = graft_cuda_system_new(NULL);
  g_autoptr(GraftBackend) card = graft_cuda_system_check_card(cuda, 0, &error)
                                   ? graft_cuda_backend_new(cuda, 0, (GraftCudaSettings){0}, &error)
                                   : NULL;

  if (card != NULL &&
      time_cases(card, graft_card_has_bf16(&cuda->cards[0]) ? GRAFT_BF16 : GRAFT_F16, &error))
    return 0;
  fprintf(stderr, "time-kernels: %s\n", error->message);
  return 1;
}
