#pragma once

#include "models/model.h"

/* The local path of a LoRA. @source is a file, OWNER/NAME/FILE on the hub, or a folder or hub id
 * that holds one LoRA. If @model, which may be NULL, has two experts, a file on the hub for one of
 * them brings the other's with it. */
char *graft_lora_locate(const char *source, const GraftModel *model, const GraftProgress *progress,
                        GError **error);
