#include "cuda/nccl.h"

#include <dlfcn.h>

#define LIBRARY "libnccl.so.2"

struct GraftNccl {
  GraftNcclApi api;
  GraftCuStream stream;
  GraftNcclComm communicator; /* atomic; NULL once aborted */
};

static gboolean
try_library(GraftNcclApi *api, const char *path)
{
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);

#define RESOLVE(name, ...) (api->name = dlsym(library, #name)) != NULL &&
  return library != NULL && GRAFT_NCCL_CALLS(RESOLVE, ) RESOLVE(ncclGetErrorString, ) TRUE;
}

static gboolean
open_library(GraftNcclApi *api, const char *folder, GError **error)
{
  const char *named = g_getenv("GRAFT_NCCL_LIBRARY");
  g_autofree char *beside = folder != NULL ? g_build_filename(folder, LIBRARY, NULL) : NULL;
  gboolean found = named != NULL && *named != '\0'
                     ? try_library(api, named)
                     : (beside != NULL && try_library(api, beside)) || try_library(api, LIBRARY);

  return found || graft_fail(error, _("NVIDIA’s NCCL library was not found. Install your system’s "
                                      "libnccl2 package, or set GRAFT_NCCL_LIBRARY to a "
                                      "libnccl.so.2, such as the one in a PyTorch installation."));
}

GraftNccl *
graft_nccl_open(GraftBackend *backend, const char *folder, GError **error)
{
  GraftNccl self = {.stream = graft_cuda_backend_stream(backend)};
  return open_library(&self.api, folder, error) ? g_memdup2(&self, sizeof self) : NULL;
}

void
graft_nccl_abort(GraftNccl *self)
{
  GraftNcclComm communicator = g_atomic_pointer_exchange(&self->communicator, NULL);

  if (communicator != NULL && self->api.ncclCommAbort(communicator) != 0)
    g_debug("ncclCommAbort failed");
}

/* The orderly way to end would wait for the other ranks, and by now all sums are over or in
 * vain. */
void
graft_nccl_free(GraftNccl *self)
{
  graft_nccl_abort(self);
  g_free(self);
}

static gboolean
check(const GraftNccl *self, const char *call, unsigned result, GError **error)
{
  return result == 0 ||
         graft_fail(error, _("NCCL failed (%s in %s). With NCCL_DEBUG=WARN, it says why."),
                    self->api.ncclGetErrorString(result), call);
}

#define CALL(self, error, call, ...) check(self, #call, (self)->api.call(__VA_ARGS__), error)

gboolean
graft_nccl_invite(GraftNccl *self, GraftNcclId *id, GError **error)
{
  return CALL(self, error, ncclGetUniqueId, id);
}

/* NCCL takes the GPU whose context is current on this thread. */
gboolean
graft_nccl_join(GraftNccl *self, GraftNcclId id, int rank, int size, GError **error)
{
  GraftNcclComm communicator = NULL;

  if (!CALL(self, error, ncclCommInitRank, &communicator, size, id, rank))
    return FALSE;
  g_atomic_pointer_set(&self->communicator, communicator);
  return TRUE;
}

gboolean
graft_nccl_sum(GraftNccl *self, GraftDeviceAddress values, gsize count, GError **error)
{
  GraftNcclComm communicator = g_atomic_pointer_get(&self->communicator);
  void *memory = (void *) (guintptr) values.value; // NOLINT(performance-no-int-to-ptr)

  /* After an abort there is nobody to sum with, which the ranks' next meeting brings out. */
  return communicator == NULL || CALL(self, error, ncclAllReduce, memory, memory, count,
                                      GRAFT_ncclFloat32, GRAFT_ncclSum, communicator, self->stream);
}
