/* Notices when mapped files change under their reader. A file that is renamed, replaced or deleted
 * has not changed, since its mapping keeps the old one.
 *
 * Reading a mapped file that was cut short, or whose disk has gone, would end the process. A
 * guarded one reads as zeros instead, so nothing that was computed may be kept without a check. */
#pragma once

#include "base/error.h"

typedef struct GraftMappingGuard GraftMappingGuard;

GraftMappingGuard *graft_mapping_guard_new(void);
void graft_mapping_guard_free(GraftMappingGuard *guard);

void graft_mapping_guard_add(GraftMappingGuard *guard, const char *path, GMappedFile *mapping);

/* The path of a file that has changed since it was added, or NULL. */
const char *graft_mapping_guard_find_changed(const GraftMappingGuard *guard);
