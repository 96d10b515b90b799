/* What a person should know of a run that can go ahead, such as skipped images and cut captions. */
#pragma once

#include "train/setup/setup.h"

void graft_setup_add_warnings(const GraftSetup *setup, GPtrArray *warnings);
