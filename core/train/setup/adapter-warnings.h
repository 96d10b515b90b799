#pragma once

#include "train/setup/setup.h"

/* What a person should know of the chosen adapter and optimizer. */
void graft_adapter_warnings(const GraftSetup *setup, GStrvBuilder *warnings);
