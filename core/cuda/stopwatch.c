#include "cuda/stopwatch.h"

#include "base/random.h"
#include "cuda/gpu.h"

#define ROUNDS 4 /* the best counts; the first also loads kernels and compiles plans */
#define SHORT_SECONDS 1e-3
#define ROUND_SECONDS 5e-4 /* a shorter operation is repeated */
#define MOST_REPEATS 16
#define PERIOD 262139 /* random values; a prime, so that no two rows are alike */

/* A copy of a node whose operands lie apart, each with its rows end to end. */
typedef struct {
  GraftNode node;
  GraftTensor operands[GRAFT_N_OPERANDS];
  gsize offsets[GRAFT_N_OPERANDS + 1]; /* and that of the scratch */
  gsize inputs, size;
} Layout;

/* The matrices of a LoRA's stack keep their distances in the parameter buffer. */
static gsize
room_for(const GraftNode *node, const GraftTensor *operand)
{
  GraftLoraStack stack =
    operand->role == GRAFT_ROLE_PARAMETER ? graft_node_lora_stack(node) : (GraftLoraStack){0};

  return MAX(graft_bytes(operand), graft_working_bytes(operand)) +
         graft_type_bytes(operand->type, (gint64) (stack.count - 1) * stack.stride);
}

static void
lay_out(Layout *layout, const GraftNode *node, const GraftBackend *backend)
{
  *layout = (Layout){.node = *node};
  for (int i = 0; i < GRAFT_N_OPERANDS; i++) {
    GraftTensor **operand =
      i < GRAFT_MAX_INPUTS ? &layout->node.in[i] : &layout->node.out[i - GRAFT_MAX_INPUTS];

    layout->offsets[i] = layout->size;
    if (*operand != NULL) {
      layout->operands[i] = **operand;
      layout->operands[i].base = NULL;
      layout->size += graft_align(room_for(node, *operand));
      *operand = &layout->operands[i];
    }
  }
  layout->inputs = layout->offsets[GRAFT_MAX_INPUTS];
  layout->offsets[GRAFT_N_OPERANDS] = layout->size;
  layout->size += graft_align(backend->scratch_size(backend, &layout->node));
}

static void
fill(GraftStopwatch *self, gsize end)
{
  g_autofree float *values = g_new(float, PERIOD);
  gsize period = PERIOD * graft_type_size(self->type);

  graft_random_normals(graft_random(0, GRAFT_RANDOM_OP_CHECK, 0, 0), values, PERIOD);
  graft_type_narrow(self->type, values, values, PERIOD);
  for (; self->filled < end; self->filled += MIN(period, end - self->filled))
    self->backend->upload(self->backend, graft_address_plus(self->memory, self->filled), values,
                          MIN(period, end - self->filled));
}

void
graft_stopwatch_clear(GraftStopwatch *self)
{
  if (self->size > 0)
    self->backend->release(self->backend, self->memory, self->size);
  self->size = self->filled = 0;
}

static gboolean
place(GraftStopwatch *self, const Layout *layout, GraftCall *call, GError **error)
{
  GraftDataType type = layout->node.result->graph->precision;

  if (layout->size > self->size || type != self->type) {
    graft_stopwatch_clear(self);
    if (!self->backend->allocate(self->backend, layout->size, &self->memory, error))
      return FALSE;
    self->size = layout->size;
    self->type = type;
  }
  if (self->filled < layout->inputs)
    fill(self, layout->inputs);

  gsize gap = self->size - layout->size;
  self->filled = MIN(self->filled, layout->inputs + gap);
  *call = (GraftCall){&layout->node, .scratch = graft_address_plus(
                                       self->memory, gap + layout->offsets[GRAFT_N_OPERANDS])};
  for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
    call->in[i] = graft_address_plus(self->memory, layout->offsets[i]);
  for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++)
    call->out[i] = graft_address_plus(self->memory, gap + layout->offsets[GRAFT_MAX_INPUTS + i]);
  return TRUE;
}

typedef struct {
  GraftBackend *backend;
  const GraftCall *call;
  guint path;
  int repeats;
} Round;

static void
queue_round(gpointer data)
{
  const Round *round = data;
  GraftCudaSettings *settings = &((GraftCudaBackend *) round->backend)->settings, usual = *settings;

  settings->forced = round->path;
  for (int i = 0; i < round->repeats; i++)
    round->backend->compute(round->backend, round->call);
  *settings = usual;
}

/* Lowers @best, if @call now runs faster on @path. A short operation is captured, as it will be in
 * a step. Otherwise it would take as long as the host needs to call the libraries. */
static gboolean
time_round(GraftBackend *backend, const GraftCall *call, guint path, double *best, GError **error)
{
  Round round = {backend, call, path, (int) CLAMP(ROUND_SECONDS / *best, 1, MOST_REPEATS)};
  GraftCapture *capture = NULL;
  double seconds = 0;

  if (*best < SHORT_SECONDS &&
      ((GraftCudaBackend *) backend)->settings.paths & GRAFT_PATH_GRAPH_REPLAY)
    capture = graft_gpu_capture_briefly(graft_gpu_of(backend), queue_round, &round);
  graft_gpu_start_clock(graft_gpu_of(backend));
  if (capture != NULL)
    backend->replay(backend, capture);
  else
    queue_round(&round);

  gboolean ok = graft_gpu_read_clock(graft_gpu_of(backend), &seconds, error);
  if (capture != NULL)
    backend->free_capture(backend, capture);
  *best = MIN(*best, seconds / round.repeats);
  return ok;
}

/* The paths take turns, so that a change of the GPU's clock favours none. */
gboolean
graft_stopwatch_time(GraftStopwatch *self, const GraftNode *node, guint paths,
                     double seconds[GRAFT_N_PATHS + 1], GError **error)
{
  Layout layout;
  GraftCall call;

  lay_out(&layout, node, self->backend);
  if (!place(self, &layout, &call, error))
    return FALSE;
  for (int i = 0; i <= GRAFT_N_PATHS; i++)
    seconds[i] = G_MAXDOUBLE;
  for (int round = 0; round < ROUNDS; round++)
    for (int i = 0; i <= GRAFT_N_PATHS; i++)
      if ((paths != 0 ? paths : GRAFT_PATH_PLAIN) & 1U << i &&
          !time_round(self->backend, &call, paths & 1U << i, &seconds[i], error))
        return FALSE;
  return TRUE;
}
