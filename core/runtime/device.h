/* Chooses what a run computes on, and in which precision. */
#pragma once

#include "base/progress.h"
#include "cuda/cuda.h"
#include "cuda/driver-memory.h"
#include "options/options.h"

typedef struct {
  GraftBackend *backend;
  int gpu; /* −1 for the CPU */
  GraftDataType precision;
  char *identity; /* the back end's, and the precision */
  guint built_paths;
  guint allowed_paths; /* those of them that GRAFT_CUDA_WITHOUT leaves */
  guint failed_paths;  /* switched off by the self-test */
  gboolean int8;       /* the denoiser has int8 matmuls; see graph/int8.h */
  gboolean int8_attention;
  gboolean wants_int8, wants_int8_attention;
  guint64 budget;       /* of a GPU: what Graft may allocate */
  guint64 driver_bytes; /* what that leaves to the driver */
  GraftDriverMemory driver;
  guint64 host_budget;          /* this replica's part */
  int replicas, local_replicas; /* in all, and on this computer */
  GraftDataType usual_precision;
  char *caveat;      /* why it is only an assumed GPU, or NULL */
  char *gpu_problem; /* why the run has fallen back to the CPU, or NULL */
  gboolean borrowed; /* the back end is another device's */
} GraftDevice;

typedef enum {
  GRAFT_USE_PLANNING, /* takes no hold on a GPU, and tests none */
  GRAFT_USE_RUNNING,
} GraftDeviceUse;

/* How many replicas @options come to. */
int graft_device_count_replicas(const GraftOptions *options);

GraftDevice *graft_device_open(const GraftOptions *options, GraftDeviceUse use, GError **error);
/* For planning: the same device, in the precision of @options. It borrows from @device. */
GraftDevice *graft_device_new_like(const GraftDevice *device, const GraftOptions *options);
void graft_device_free(GraftDevice *device);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftDevice, graft_device_free)

/* The fast paths that are allowed, and have not failed the self-test. */
guint graft_device_paths(const GraftDevice *device);

/* Times a GPU on the operations of @plans for which it has no choice yet; see cuda/autotune.h. */
gboolean graft_device_autotune(const GraftDevice *device, const GPtrArray *plans,
                               const GraftProgress *progress, GError **error);

/* For a model that overflows there: takes fp32 where auto would have been fp16. */
void graft_device_avoid_fp16(GraftDevice *device, const GraftOptions *options);

/* Replaces the device options that are on auto by what @device is. */
void graft_device_resolve(const GraftDevice *device, GraftOptions *options);

/* A line for a GPU that is passed over, and for each fast path that is off or that could not be
 * taken so far. */
void graft_device_add_warnings(const GraftDevice *device, GPtrArray *warnings);

/* For the encoders and the VAE. In fp16 some VAEs overflow, and the image comes out black, and
 * language models come close. bf16 has the range of fp32. */
static inline GraftDataType
graft_safe_precision(GraftDataType precision)
{
  return precision == GRAFT_F16 ? GRAFT_F32 : precision;
}
