#pragma once

#include "lora-tools/input.h"

/* Describes the file of @input. Takes its @blocks. */
GraftLoraReport *graft_lora_report_new(const GraftLoraInput *input, GraftDataType precision,
                                       GArray *blocks);
