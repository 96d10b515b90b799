/* What a device must offer. Everything above this table is the same on every device. */
#pragma once

#include "graph/graph.h"

/* A type of its own, so that a host pointer cannot be passed for one, nor one for a pointer. */
typedef struct {
  guint64 value;
} GraftDeviceAddress;

static inline GraftDeviceAddress
graft_address_plus(GraftDeviceAddress address, gsize bytes)
{
  return (GraftDeviceAddress){address.value + bytes};
}

typedef struct {
  const GraftNode *node;
  GraftDeviceAddress in[GRAFT_MAX_INPUTS];
  union {
    GraftDeviceAddress out[GRAFT_MAX_OUTPUTS], result;
  };
  GraftDeviceAddress scratch;
} GraftCall;

/* Work on one stream happens in order. Streams run side by side, and meet only at events. */
typedef enum {
  GRAFT_STREAM_COMPUTE,
  GRAFT_STREAM_WEIGHTS,
  GRAFT_STREAM_ACTIVATIONS,
  GRAFT_STREAM_UNPACKING,
  GRAFT_N_STREAMS,
} GraftStream;

/* Kinds of arithmetic that run at different rates. */
typedef enum {
  GRAFT_RATE_MATMUL,
  GRAFT_RATE_INT8_MATMUL,
  GRAFT_RATE_CONV,
  GRAFT_RATE_ATTENTION,
  GRAFT_RATE_ATTENTION_GRAD,
  GRAFT_RATE_INT8_ATTENTION,
  GRAFT_RATE_INT8_ATTENTION_GRAD,
  GRAFT_N_RATES,
} GraftRate;

/* What a device sustains in a second, of bytes and of what graft_node_flops() counts. */
typedef struct {
  double flops;
  double memory, link;         /* its own, and from the host */
  double rates[GRAFT_N_RATES]; /* in place of the flops, where they are not 0 */
} GraftSpeeds;

/* The bytes that an operation moves besides going over each of its operands once. */
typedef struct {
  double start; /* writing the bias and the addend to where a matmul then adds */
  double other;
} GraftExtraPasses;

typedef struct GraftBackend GraftBackend;
typedef struct GraftCapture GraftCapture;

struct GraftBackend {
  /* Names all that decides rounding: equal identities give equal bits. */
  char *identity;
  GraftCapabilities capabilities;

  /* Of a GPU; the CPU has none of them. */
  char *gpu;
  guint64 free_memory; /* before the back end took any */
  gsize pin_limit;     /* the most that pin() should be asked for in all */
  guint64 overhead;    /* what it takes for itself */

  char *capture_error; /* why a capture was last declined, or NULL */

  GraftSpeeds (*speeds)(const GraftBackend *self, GraftDataType precision);
  void (*free)(GraftBackend *self);

  /* Depends on the node and the device alone, never on how much memory is free. */
  gsize (*scratch_size)(const GraftBackend *self, const GraftNode *node);

  /* Optional, for profiles. @in_place says whether the result lies where its addend does. */
  GraftExtraPasses (*count_passes)(const GraftBackend *self, const GraftNode *node,
                                   gboolean in_place);

  gboolean (*allocate)(GraftBackend *self, gsize size, GraftDeviceAddress *address, GError **error);
  void (*release)(GraftBackend *self, GraftDeviceAddress address, gsize size);

  /* A device has one of these two. It sees a frozen weight where that is mapped from its file, or
   * it keeps a copy in the working type, in whatever order of elements suits it. */
  GraftDeviceAddress (*map)(GraftBackend *self, const void *stored);
  void (*place)(GraftBackend *self, GraftDeviceAddress to, const GraftTensor *weight);

  /* These may only queue their work, which then happens in order. An upload's source is free at
   * once; a download's data is there after the wait, which also reports the first failure. */
  void (*upload)(GraftBackend *self, GraftDeviceAddress to, const void *from, gsize size);
  void (*download)(GraftBackend *self, void *to, GraftDeviceAddress from, gsize size);
  void (*clear)(GraftBackend *self, GraftDeviceAddress address, gsize size);
  void (*compute)(GraftBackend *self, const GraftCall *call);
  gboolean (*wait)(GraftBackend *self, GError **error);

  /* Copies on the other streams. The host's memory must be left alone until they are over. */
  void (*send)(GraftBackend *self, GraftStream stream, GraftDeviceAddress to, const void *from,
               gsize size);
  void (*receive)(GraftBackend *self, GraftStream stream, void *to, GraftDeviceAddress from,
                  gsize size);
  void (*reserve_events)(GraftBackend *self, int count);
  void (*record_event)(GraftBackend *self, GraftStream stream, int event);
  void (*wait_event)(GraftBackend *self, GraftStream stream, int event);

  /* Optional: host memory that those copy faster. NULL is no failure. */
  void *(*pin)(GraftBackend *self, gsize size);
  void (*unpin)(GraftBackend *self, void *memory);

  /* Optional: what place() does, for a weight that is on the device as it is stored. */
  gboolean (*must_unpack)(const GraftTensor *weight);
  void (*unpack)(GraftBackend *self, GraftStream stream, GraftDeviceAddress to,
                 GraftDeviceAddress from, const GraftTensor *weight);

  /* Optional. A capture queues all that was done between its begin and end, at the cost of one
   * call. Another stream takes part once it waits for an event that is recorded meanwhile, and must
   * be waited for in turn. Either may decline, which is no failure. */
  gboolean (*begin_capture)(GraftBackend *self);
  GraftCapture *(*end_capture)(GraftBackend *self);
  void (*replay)(GraftBackend *self, GraftCapture *capture);
  void (*free_capture)(GraftBackend *self, GraftCapture *capture);
};

static inline gboolean
graft_must_unpack(const GraftBackend *backend, const GraftTensor *weight)
{
  return backend->must_unpack != NULL && backend->must_unpack(weight);
}

static inline void
graft_backend_free(GraftBackend *backend)
{
  g_free(backend->identity);
  g_free(backend->gpu);
  g_free(backend->capture_error);
  backend->free(backend);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftBackend, graft_backend_free)
