/* The LoRA of a model with two experts is one file within a run, where each key starts with its
 * expert's name. Other programs take a file for each. */
#pragma once

#include "lora-files/lora-file.h"
#include "models/experts.h"

/* The rest of @key after an expert's name, and that @expert. Any other key comes back whole. */
const char *graft_lora_key_take_expert(const char *key, int *expert);
gboolean graft_lora_file_names_experts(const GraftLoraFile *file);

/* "cat.safetensors" → "cat_high_noise.safetensors" */
char *graft_lora_expert_path(const char *path, int expert);

/* The files that graft_lora_publish() makes of the LoRA at @from: @to itself, or one for each of
 * its experts. */
GStrv graft_lora_list_published(const char *from, const char *to);

/* Writes them, except where that would be @from itself. */
gboolean graft_lora_publish(const char *from, const char *to, GError **error);
gboolean graft_lora_file_publish(const GraftLoraFile *file, const char *to, GError **error);
