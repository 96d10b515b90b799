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
  GraftDeviceAddress in[GRAFT_MAX_INPUTS], out[GRAFT_MAX_OUTPUTS];
  GraftDeviceAddress scratch;
} GraftCall;

typedef struct GraftBackend GraftBackend;

struct GraftBackend {
  /* Names all that decides rounding: equal identities give equal bits. */
  char *identity;

  void (*free)(GraftBackend *self);

  /* Depends on the node and the device alone, never on how much memory is free. */
  gsize (*scratch_size)(const GraftBackend *self, const GraftNode *node);

  gboolean (*allocate)(GraftBackend *self, gsize size, GraftDeviceAddress *address, GError **error);
  void (*release)(GraftBackend *self, GraftDeviceAddress address, gsize size);

  /* Where the device sees a frozen weight that is mapped from its file. */
  GraftDeviceAddress (*map)(GraftBackend *self, const void *stored);

  void (*upload)(GraftBackend *self, GraftDeviceAddress to, const void *from, gsize size);
  void (*download)(GraftBackend *self, void *to, GraftDeviceAddress from, gsize size);
  void (*clear)(GraftBackend *self, GraftDeviceAddress address, gsize size);
  void (*compute)(GraftBackend *self, const GraftCall *call);
};

static inline void
graft_backend_free(GraftBackend *backend)
{
  backend->free(backend);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftBackend, graft_backend_free)
