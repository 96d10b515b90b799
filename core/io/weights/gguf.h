/* GGUF, versions 2 and 3: typed keys, a list of tensors, then their data. */
#pragma once

#include "io/weights/stored-tensor.h"

/* Fills a @file that is mapped and starts with "GGUF" as a safetensors file would be filled. Keys
 * with text become its metadata, and llama.cpp's tensors get the names of transformers. */
gboolean graft_gguf_read(GraftSafetensors *file, GError **error);
