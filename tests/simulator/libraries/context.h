/* Primary contexts, the handles that belong to them, and what every driver call checks first. */
#pragma once

#include "device/stream.h"

#include <cuda.h>

typedef enum {
  SIM_NEEDS_NOTHING,
  SIM_NEEDS_INIT,
  SIM_NEEDS_CONTEXT,
  SIM_NEEDS_NO_CAPTURE, /* and a context: what the manual calls potentially unsafe */
} SimNeeds;

#define SIM_LOCK() g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&sim_lock)

#define SIM_ENTER(needs)                         \
  SIM_LOCK();                                    \
  CUresult refusal = sim_admit(__func__, needs); \
  if (refusal != CUDA_SUCCESS)                   \
  return refusal

#define SIM_REQUIRE(condition) \
  if (!(condition))            \
  return sim_refuse(CUDA_ERROR_INVALID_VALUE, "%s needs %s", __func__, #condition)

CUresult sim_admit(const char *function, SimNeeds needs);
void sim_forbid_capture(const char *function);

/* The GPU of this thread's context, or -1 if it has none. */
int sim_current_gpu(void);

/* Makes a handle for @object in the current context. No handle is ever given out twice. */
gpointer sim_handle_new(const char *kind, gpointer object, GDestroyNotify destroy);

/* A fault unless @handle is a live @kind of the current context. */
gpointer sim_handle_get(const char *kind, gconstpointer handle);
gboolean sim_handle_is_live(gconstpointer handle);
void sim_handle_destroy(const char *kind, gconstpointer handle);

SimStream *sim_stream_get(CUstream handle);
gboolean sim_work_is_launch(const SimWork *work);
