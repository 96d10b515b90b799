/* One card at work: its context, stream, kernels and cuBLAS handle. Work is queued, and the first
 * failure is kept until the next wait; what comes after a failure is not attempted. A card belongs
 * to the thread that opened it. */
#pragma once

#include "base/digest.h"
#include "base/file.h"
#include "cuda/arguments.h"
#include "cuda/system.h"

/* Device memory that a card takes for itself: cuBLAS's workspace, and a place where weights arrive
 * as they are stored. */
#define GRAFT_CARD_WORKSPACE (32 * GRAFT_MIB)
#define GRAFT_CARD_LANDING (8 * GRAFT_MIB)

typedef struct GraftCard GraftCard;

/* Takes the card's context and nothing else, which is enough to ask for its free memory. */
GraftCard *graft_card_open(const GraftCudaSystem *system, int index, GError **error);
gboolean graft_card_prepare(GraftCard *card, GError **error);
void graft_card_free(GraftCard *card);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftCard, graft_card_free)

gboolean graft_card_wait(GraftCard *card, GError **error);

gboolean graft_card_measure_memory(GraftCard *card, guint64 *free_bytes, GError **error);
GraftCuStream graft_card_stream(const GraftCard *card); /* of the computing lane */
guint64 graft_card_landing(const GraftCard *card);
gboolean graft_card_allocate(GraftCard *card, gsize size, guint64 *address, GError **error);
void graft_card_release(GraftCard *card, guint64 address);

void graft_card_upload(GraftCard *card, guint64 to, const void *from, gsize size);
void graft_card_download(GraftCard *card, void *to, guint64 from, gsize size);
void graft_card_clear(GraftCard *card, guint64 address, gsize size);

/* As in GraftBackend. The driver stages what is not pinned, and holds up the host meanwhile. */
void graft_card_send(GraftCard *card, GraftLane lane, guint64 to, const void *from, gsize size);
void graft_card_receive(GraftCard *card, GraftLane lane, void *to, guint64 from, gsize size);
void graft_card_reserve_marks(GraftCard *card, int count);
void graft_card_mark(GraftCard *card, GraftLane lane, int mark);
void graft_card_await(GraftCard *card, GraftLane lane, int mark);
void *graft_card_pin(GraftCard *card, gsize size);
void graft_card_unpin(GraftCard *card, void *memory);

/* Reading waits, and gives the time that the work queued since the start took on the card. */
void graft_card_start_clock(GraftCard *card);
gboolean graft_card_read_clock(GraftCard *card, double *seconds, GError **error);

typedef struct {
  gint64 x, y, z;
} GraftGrid;

void graft_card_launch(GraftCard *card, GraftLane lane, const char *kernel, GraftGrid grid,
                       int threads, const void *arguments);

typedef struct {
  GraftView matrix; /* row-major */
  gboolean transposed;
  gint64 stride; /* to the next product's matrix, in elements */
} GraftOperand;

/* c [m, n] = scale · a [m, k] · b [k, n] (+ c), summed in fp32; @count of them, if that is not 0 */
typedef struct {
  gint64 m, n, k;
  GraftOperand a, b, c;
  float scale;
  gboolean accumulate;
  gint64 count;
} GraftProduct;

void graft_card_multiply(GraftCard *card, const GraftProduct *product);

/* Between these two, work is recorded rather than done. Recording may fail without harm. */
gboolean graft_card_begin_recording(GraftCard *card, GError **error);
GraftCuGraphExec graft_card_end_recording(GraftCard *card, GError **error);
void graft_card_replay(GraftCard *card, GraftCuGraphExec recording);
void graft_card_forget(GraftCard *card, GraftCuGraphExec recording);

/* Tells builds apart. */
GraftDigest graft_card_digest_kernels(void);
