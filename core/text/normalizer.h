/* The normalizers that SentencePiece's models have in tokenizer.json. */
#pragma once

#include "io/json.h"

/* The steps that @settings describes, in order. NULL if it has one that is not supported, to which
 * @unsupported then points. */
GArray *graft_normalizer_new(const json_t *settings, const json_t **unsupported);

/* Takes and gives valid UTF-8. */
char *graft_normalizer_apply(const GArray *steps, const char *text);
