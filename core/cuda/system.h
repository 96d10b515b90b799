/* What this computer has for CUDA: cards, the driver and cuBLAS. Both libraries are opened at run
 * time, so the same program starts everywhere. Versions are 1000 × major + 10 × minor. */
#pragma once

#include "base/error.h"
#include "cuda/api.h"
#include "graph/backend.h"

#define GRAFT_MAX_CARDS 64

typedef struct {
  int handle;
  char name[128];
  int generation; /* 86 for sm_86 */
  int processors;
  guint64 memory;
} GraftCardInfo;

typedef struct {
  GraftCudaApi api;
  gboolean present;    /* an NVIDIA card is there, usable or not */
  GError *problem;     /* why none can be used, and what to install */
  int kernels_version; /* of the toolkit that built them; 0 in a build without */
  int driver_version, cublas_version, cublas_patch;
  char *driver_release; /* such as 580.65.06, or NULL */
  char *cublas_path;
  gboolean lacks_cublas; /* one that suits every usable GPU */
  int n_cards;
  GraftCardInfo cards[GRAFT_MAX_CARDS];
} GraftCudaSystem;

/* cuBLAS is sought in @folder, which may be NULL, or else in the one that GRAFT_CUDA_LIBRARIES
 * names, or else in the usual places. Once a copy is loaded, it is the only one. */
GraftCudaSystem *graft_cuda_system_new(const char *folder);
void graft_cuda_system_free(GraftCudaSystem *system);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftCudaSystem, graft_cuda_system_free)

/* Whether the kernels and this cuBLAS run on card @index. */
gboolean graft_cuda_system_check_card(const GraftCudaSystem *system, int index, GError **error);

/* From the kernel's list of devices: quick, and needs no driver. */
int graft_cuda_count_installed_cards(void);

/* Estimates, from a card's generation and size. */
GraftSpeeds graft_card_speeds(const GraftCardInfo *card, GraftDataType precision);

/* Two common cards, to plan for where there is none. */
extern const GraftCardInfo graft_modelled_cards[2];

const char *graft_cuda_describe_result(const GraftCudaApi *api, unsigned result);

static inline gboolean
graft_card_has_bf16(const GraftCardInfo *card)
{
  return card->generation >= 80;
}
