/* What the computer offers, and where the program's own files are. */
#pragma once

#include <glib.h>

/* Sets the locale and finds the translations. Each program calls it first. */
void graft_host_init(void);

/* The CPUs that this process may use. */
int graft_host_cpu_count(void);

/* Bytes that can be had without swapping, within the limits of control groups and Slurm. */
guint64 graft_host_free_memory(void);
guint64 graft_host_resident_memory(void);

/* Whether this is WSL2, where GPUs are reached through Windows' own driver. */
gboolean graft_host_is_wsl(void);

/* Free bytes where @path is, or would be made; G_MAXUINT64 when that is unknown. */
guint64 graft_host_free_disk(const char *path);

/* A file or folder that ships with Graft, whether it is installed or runs from its build folder. */
char *graft_host_data_path(const char *name);
