/* What a person should know of a run that can go ahead, such as skipped images and cut captions. */
#pragma once

#include "train/setup/setup.h"

GStrv graft_setup_warnings(const GraftSetup *setup);
