#include "base/mapping-guard.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
  char *path;
  GMappedFile *mapping;
  int fd;
  struct stat status;
  int has_failed; /* atomic */
} File;

struct GraftMappingGuard {
  GPtrArray *files;
};

/* The handler may take this lock: a fault is handled by the thread that caused it, and no thread
 * reads a mapping while it holds the lock. */
G_LOCK_DEFINE_STATIC(guarded);
static GList *guarded;
static struct sigaction earlier_action;

static gboolean
replace_by_zeros(File *file, const char *address)
{
  char *start = g_mapped_file_get_contents(file->mapping);
  gsize size = g_mapped_file_get_length(file->mapping);

  if ((guintptr) address - (guintptr) start >= size)
    return FALSE;
  g_atomic_int_set(&file->has_failed, TRUE);
  return mmap(start, size, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
}

static void
on_bus_error(int number, siginfo_t *info, void *context)
{
  gboolean is_handled = FALSE;

  if (info->si_code > 0) { /* a fault, and not a signal that another process has sent */
    G_LOCK(guarded);
    for (GList *link = guarded; link != NULL; link = link->next)
      is_handled |= replace_by_zeros(link->data, info->si_addr);
    G_UNLOCK(guarded);
  }
  if (!is_handled) {
    sigaction(SIGBUS, &earlier_action, NULL);
    raise(SIGBUS);
  }
}

static gpointer
catch_bus_errors(gpointer data)
{
  sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO},
            &earlier_action);
  return NULL;
}

static void
file_free(gpointer data)
{
  File *file = data;

  G_LOCK(guarded);
  guarded = g_list_remove(guarded, file);
  G_UNLOCK(guarded);
  if (file->fd >= 0)
    close(file->fd);
  g_mapped_file_unref(file->mapping);
  g_free(file->path);
  g_free(file);
}

GraftMappingGuard *
graft_mapping_guard_new(void)
{
  static GOnce once = G_ONCE_INIT;

  g_once(&once, catch_bus_errors, NULL);
  return g_memdup2(&(GraftMappingGuard){g_ptr_array_new_with_free_func(file_free)},
                   sizeof(GraftMappingGuard));
}

void
graft_mapping_guard_free(GraftMappingGuard *guard)
{
  g_ptr_array_unref(guard->files);
  g_free(guard);
}

void
graft_mapping_guard_add(GraftMappingGuard *guard, const char *path, GMappedFile *mapping)
{
  File *file = g_new0(File, 1);

  file->path = g_strdup(path);
  file->mapping = g_mapped_file_ref(mapping);
  file->fd = g_open(path, O_RDONLY | O_CLOEXEC, 0);
  if (file->fd >= 0)
    fstat(file->fd, &file->status);
  g_ptr_array_add(guard->files, file);
  G_LOCK(guarded);
  guarded = g_list_prepend(guarded, file);
  G_UNLOCK(guarded);
}

static gboolean
has_changed(File *file)
{
  struct stat now;

  return g_atomic_int_get(&file->has_failed) ||
         (file->fd >= 0 && fstat(file->fd, &now) == 0 &&
          (now.st_size != file->status.st_size ||
           memcmp(&now.st_mtim, &file->status.st_mtim, sizeof now.st_mtim) != 0));
}

const char *
graft_mapping_guard_find_changed(const GraftMappingGuard *guard)
{
  for (guint i = 0; i < guard->files->len; i++)
    if (has_changed(guard->files->pdata[i]))
      return ((const File *) guard->files->pdata[i])->path;
  return NULL;
}
