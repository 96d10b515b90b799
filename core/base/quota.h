/* What control groups and Slurm let this process have of the computer. */
#pragma once

#include <glib.h>

/* Both read the kernel's files under @root, which is "/" but in tests. */

/* Bytes that may still be allocated; G_MAXUINT64 without a limit. */
guint64 graft_quota_memory(const char *root);

/* Rounded up; G_MAXINT without a limit. */
int graft_quota_cpu_count(const char *root);

/* The number that follows @label in one of the kernel's files, or 0. */
guint64 graft_read_kernel_number(const char *path, const char *label);
