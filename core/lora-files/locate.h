#pragma once

#include "base/progress.h"

/* The local path of a LoRA. @source is a file, OWNER/NAME/FILE on the hub, or a folder or hub id
 * that holds one LoRA. */
char *graft_lora_locate(const char *source, const GraftProgress *progress, GError **error);
