/* Every shape of work that a run will meet, so that all is planned before any memory is taken. */
#pragma once

#include "train/setup/setup.h"

/* The GraftWork of training and validation. */
GArray *graft_setup_list_work(const GraftSetup *setup);
