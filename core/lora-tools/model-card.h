/* A model card in Markdown, with the header that Hugging Face reads. It is always in English. */
#pragma once

#include "lora-tools/lora-tools.h"

/* The Hugging Face id of the base model, if the recipe in @metadata has one. */
char *graft_model_card_find_base(const json_t *metadata);

/* @loras are the files' paths. @base and the path of the @cover may be NULL. */
char *graft_model_card(const GraftLoraReport *report, const char *base, const char *const *loras,
                       const char *cover);
