#pragma once

#include "train/setup/setup.h"

/* Adds the warnings about the chosen type of LoRA and the optimizer. */
void graft_adapter_warnings(const GraftSetup *setup, GStrvBuilder *warnings);
