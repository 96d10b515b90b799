#include "train/distributed/mpi.h"

#include "base/digest.h"
#include "base/format.h"

#include <dlfcn.h>

#define THREAD_FUNNELED 1

/* Floats in one sum: MPI counts in 32 bits, and a part is held twice. */
#define PART (1 << 20)

/* MPI's own waits spin, which would take a CPU from rank 0 for as long as it samples. */
#define EAGER_POLLS 200
#define MAX_SLEEP 500 /* µs */

/* Open MPI's handles are the addresses of its globals. Those of MPICH, and of the libraries that
 * share its interface, are fixed numbers. */
enum { WORLD, BYTE, FLOAT, SUM, N_HANDLES };

static const char *const globals[N_HANDLES] = {"ompi_mpi_comm_world", "ompi_mpi_byte",
                                               "ompi_mpi_float", "ompi_mpi_op_sum"};
static const int numbers[N_HANDLES] = {0x44000000, 0x4c00010d, 0x4c00040a, 0x58000003};

/* clang-format off */
#define CALLS(X, Handle)                                                                           \
  X(Init_thread, int *, char ***, int, int *)                                                      \
  X(Finalize, void)                                                                                \
  X(Comm_rank, Handle, int *)                                                                      \
  X(Comm_size, Handle, int *)                                                                      \
  X(Iallgather, const void *, int, Handle, void *, int, Handle, Handle, void *)                    \
  X(Test, void *, int *, void *)                                                                   \
  X(Allreduce, const void *, void *, int, Handle, Handle, Handle)
/* clang-format on */

#define MEMBER(name, ...) int (*name)(__VA_ARGS__); // NOLINT(*-macro-parentheses)
#define NAME(name, ...) "MPI_" #name,

static const char *const names[] = {CALLS(NAME, int)};

typedef struct {
  GraftProcessGroup parent;
  void *addresses[N_HANDLES]; /* NULL unless it is Open MPI */
  union {
    struct {
      CALLS(MEMBER, void *)
    } by_address;
    struct {
      CALLS(MEMBER, int)
    } by_number;
  };
} Mpi;

/* Its arguments take their handles from `handles`. */
#define CALL(self, name, ...)                                                       \
  ((self)->addresses[WORLD] != NULL ? ({                                            \
    G_GNUC_UNUSED void *const *handles = (self)->addresses;                         \
    (self)->by_address.name(__VA_ARGS__);                                           \
  })                                                                                \
                                    : ({                                            \
                                        G_GNUC_UNUSED const int *handles = numbers; \
                                        (self)->by_number.name(__VA_ARGS__);        \
                                      }))

/* Slurm comes last, since mpirun may use it to start its helpers. SLURM_NTASKS would not do: a
 * batch script has it too, and is one process. */
GraftLaunch
graft_launch_find(void)
{
  static const char *const variables[][2] = {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                             {"PMI_RANK", "PMI_SIZE"},
                                             {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};

  for (gsize i = 0; i < G_N_ELEMENTS(variables); i++) {
    GraftLaunch launch = {graft_parse_count(g_getenv(variables[i][0])),
                          graft_parse_count(g_getenv(variables[i][1]))};

    if (launch.rank >= 0 && launch.rank < launch.size)
      return launch;
  }
  return (GraftLaunch){0, 1};
}

/* Open MPI's plugins look for its symbols among the global ones. */
static gboolean
try_library(Mpi *self, const char *name)
{
  void *library = dlopen(name, RTLD_NOW | RTLD_GLOBAL);
  void *symbols[G_N_ELEMENTS(names)];

  if (library == NULL)
    return FALSE;
  for (int i = 0; i < N_HANDLES; i++)
    self->addresses[i] = dlsym(library, globals[i]);
  for (gsize i = 0; i < G_N_ELEMENTS(names); i++)
    if ((symbols[i] = dlsym(library, names[i])) == NULL)
      return FALSE;
  memcpy(&self->by_address, symbols, sizeof symbols);
  return TRUE;
}

/* Open MPI speaks to its launcher by PMIx, and MPICH mostly by PMI. */
static gboolean
open_library(Mpi *self, GraftLaunch launch, GError **error)
{
  const char *named = g_getenv("GRAFT_MPI_LIBRARY");
  gboolean is_open_mpi = g_getenv("OMPI_COMM_WORLD_SIZE") != NULL;
  gboolean speaks_pmi = !is_open_mpi && g_getenv("PMI_SIZE") != NULL;

  if (named != NULL && *named != '\0')
    return try_library(self, named) ||
           graft_refuse(
             error,
             _("“%s” is not an MPI library that Graft can load. Set GRAFT_MPI_LIBRARY to "
               "the libmpi.so of Open MPI or MPICH."),
             named);
  return (!speaks_pmi && try_library(self, "libmpi.so.40")) ||
         (!is_open_mpi &&
          (try_library(self, "libmpich.so.12") || try_library(self, "libmpi.so.12"))) ||
         graft_refuse(error,
                      _("Graft was started as %d ranks, but finds no MPI library for that "
                        "launcher. Install Open MPI or MPICH, or set GRAFT_MPI_LIBRARY to its "
                        "libmpi.so. On one computer, --device all-cards needs no launcher."),
                      launch.size);
}

static gboolean
check(Mpi *self, int result, GError **error)
{
  if (result == 0)
    return TRUE;
  g_cancellable_cancel(self->parent.broken);
  return graft_fail(error, _("The ranks have lost their connection (MPI error %d)."), result);
}

static gboolean
gather(GraftProcessGroup *group, const void *mine, void *all, gsize size, GError **error)
{
  Mpi *self = (Mpi *) group;
  guint64 request = 0, status[8]; /* room enough in either library */
  int is_done = FALSE;
  int result = CALL(self, Iallgather, mine, (int) size, handles[BYTE], all, (int) size,
                    handles[BYTE], handles[WORLD], &request);

  for (gint64 polls = 0; result == 0 && !is_done; polls++) {
    if (polls > EAGER_POLLS)
      g_usleep(MIN(polls - EAGER_POLLS, MAX_SLEEP));
    result = CALL(self, Test, &request, &is_done, status);
  }
  return check(self, result, error);
}

static gboolean
sum(GraftProcessGroup *group, float *values, gsize count, GError **error)
{
  Mpi *self = (Mpi *) group;
  g_autofree float *total = g_new(float, MIN(count, PART));

  for (gsize first = 0; first < count; first += PART) {
    int part = (int) MIN(count - first, PART);

    if (!check(self,
               CALL(self, Allreduce, values + first, total, part, handles[FLOAT], handles[SUM],
                    handles[WORLD]),
               error))
      return FALSE;
    memcpy(values + first, total, part * sizeof(float));
  }
  return TRUE;
}

static gboolean
find_local_ranks(GraftProcessGroup *group, GError **error)
{
  guint64 host = graft_digest_add_text((GraftDigest){0}, g_get_host_name()).low;
  g_autofree guint64 *hosts = g_new0(guint64, group->size);

  if (!gather(group, &host, hosts, sizeof host, error))
    return FALSE;
  for (int rank = 0; rank < group->size; rank++) {
    group->process_rank.local_index += hosts[rank] == host && rank < group->process_rank.index;
    group->process_rank.local_count += hosts[rank] == host;
  }
  return TRUE;
}

/* A library that cannot reach the launcher takes each process for a world of its own. */
static gboolean
init_world(Mpi *self, GraftLaunch launch, GError **error)
{
  GraftProcessGroup *group = &self->parent;
  int level = 0;

  if (!check(self, CALL(self, Init_thread, NULL, NULL, THREAD_FUNNELED, &level), error) ||
      !check(self, CALL(self, Comm_rank, handles[WORLD], &group->process_rank.index), error) ||
      !check(self, CALL(self, Comm_size, handles[WORLD], &group->size), error))
    return FALSE;
  if (group->size != launch.size)
    return graft_refuse(error,
                        _("Graft was started as %d ranks, but the MPI library sees %d. Set "
                          "GRAFT_MPI_LIBRARY to the launcher’s own libmpi.so, or give srun "
                          "--mpi=pmix for Open MPI or --mpi=pmi2 for MPICH."),
                        launch.size, group->size);
  return find_local_ranks(group, error);
}

GraftProcessGroup *
graft_mpi_init(GraftLaunch launch, GError **error)
{
  g_autofree Mpi *self = g_new0(Mpi, 1);

  if (!open_library(self, launch, error))
    return NULL;
  self->parent.broken = g_cancellable_new();
  self->parent.gather = gather;
  self->parent.sum = sum;
  if (init_world(self, launch, error))
    return (GraftProcessGroup *) g_steal_pointer(&self);
  graft_mpi_finalize((GraftProcessGroup *) g_steal_pointer(&self));
  return NULL;
}

void
graft_mpi_finalize(GraftProcessGroup *group)
{
  if (!graft_process_group_is_broken(group))
    CALL((Mpi *) group, Finalize, );
  g_clear_error(&group->failure);
  g_object_unref(group->broken);
  g_free(group);
}
