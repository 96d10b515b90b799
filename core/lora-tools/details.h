/* What a LoRA's metadata says to people. */
#pragma once

#include "io/json.h"

#define GRAFT_TRIGGER_KEY "modelspec.trigger_phrase"

/* For each text, NULL keeps what the file says, and "" removes it. */
typedef struct {
  const char *title, *author, *licence, *description, *trigger;
  gboolean strips_settings; /* the recipe, and all else about training that no loader needs */
} GraftLoraDetails;

/* The details in @metadata, which owns the texts. */
GraftLoraDetails graft_lora_details_read(const json_t *metadata);
void graft_lora_details_write(const GraftLoraDetails *details, json_t *metadata);
