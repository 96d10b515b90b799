/* llama.cpp's converter renames the tensors of a language model, and changes some. It keeps a
 * vision tower in a second GGUF file, called mmproj. */
#pragma once

#include "io/weights/stored-tensor.h"

/* Gives a @tensor of a GGUF file with these @keys its @name in transformers, and notes how its
 * values differ. What the networks can compute as it is stored stays so. Fails if the keys
 * contradict the tensor. */
gboolean graft_llama_cpp_adapt(const json_t *keys, GString *name, GraftStoredTensor *tensor);

/* The mmproj file that lies beside the GGUF file at @path and is named after it, or NULL. */
char *graft_llama_cpp_find_mmproj(const char *path);
