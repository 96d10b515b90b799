/* An outline stands in for a model where only the names of its layers matter, as in renaming a
 * LoRA's keys. It has no weights, and its layers have no shapes until its owner gives them some.
 *
 * A family lists diffusers' paths with blanks between them. "a.{b c}" stands for a.b and a.c, and
 * "#" for the number of a block. */
#pragma once

#include "models/model.h"

/* With the blocks from 0 to @last_block. */
GraftModel *graft_model_outline(const GraftFamily *family, int last_block);
