/* Fetches cuBLAS from NVIDIA's redistributable archives, for this user. */
#pragma once

#include "options/options.h"
#include "train/event.h"

/* A job. It does nothing if a copy that suits the GPUs is found. Its last event has the path of the
 * library. */
GraftEvent *graft_install_cublas(const GraftOptions *options, const GraftChannel *channel,
                                 GError **error);
