#include "tools/install-cublas.h"

#include "base/file.h"
#include "cuda/cublas-library.h"
#include "cuda/system.h"
#include "io/config.h"
#include "io/hub/download.h"
#include "io/program.h"

#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <sys/file.h>
#include <unistd.h>

#define NVIDIA_ARCHIVES "https://developer.download.nvidia.com/compute/cuda/redist"
#define MAX_MANIFEST_BYTES (4 * GRAFT_MIB)

#ifdef __aarch64__
#define PLATFORM "linux-sbsa"
#else
#define PLATFORM "linux-x86_64"
#endif

typedef struct {
  const GraftChannel *channel;
  const char *origin;
  const char *folder; /* for the libraries */
  const char *work;   /* within it, for what is on its way */
  int major;
} Installer;

/* NVIDIA lists each release's archives with their sizes and hashes. A release runs on every driver
 * of its major version. */
static gboolean
fetch_archive(const Installer *self, const char *archive, GError **error)
{
  const GraftProgress *progress = &self->channel->progress;
  g_autoptr(GraftHttp) http = graft_http_new(self->origin, NULL, progress);
  g_autofree char *address =
    g_strdup_printf("%s/redistrib_%s.json", self->origin, self->major >= 13 ? "13.0.2" : "12.9.1");
  g_autoptr(GBytes) text = graft_http_get(http, address, MAX_MANIFEST_BYTES, NULL, error);

  if (text == NULL)
    return FALSE;

  g_autoptr(json_t) manifest =
    json_loadb(g_bytes_get_data(text, NULL), g_bytes_get_size(text), 0, NULL);
  const char *name = NULL, *size = NULL;
  GraftDownload download = {.label = "cuBLAS"};

  if (json_unpack(manifest, "{s:{s:{s:s, s:s, s:s}}}", "libcublas", PLATFORM, "relative_path",
                  &name, "sha256", &download.hash, "size", &size) != 0 ||
      !graft_is_hash(download.hash, 64) ||
      !g_ascii_string_to_signed(size, 10, 1, G_MAXINT64, &download.size, NULL))
    return graft_fail(error, _("“%s” lists no cuBLAS for this computer"), address);

  g_autofree char *url = g_strjoin("/", self->origin, name, NULL),
                  *amount = g_format_size(download.size);
  g_autofree char *lock = g_build_filename(self->work, "download.lock", NULL);

  graft_channel_notice(self->channel,
                       _("Downloading cuBLAS %d from NVIDIA (%s). It is under NVIDIA’s licence, "
                         "which is saved beside it in “%s”."),
                       self->major, amount, self->folder);
  download.url = url;
  return graft_download(http, download, archive, lock, progress, error);
}

/* Most of the archive is static libraries, which stay in it. */
static gboolean
unpack(const Installer *self, const char *archive, GError **error)
{
  const GraftProgress *progress = &self->channel->progress;
  g_autofree char *libraries = g_strdup_printf("*/lib/libcublas*.so.%d*", self->major),
                  *messages = NULL;

  if (!graft_progress_report(progress, GRAFT_PHASE_SAVING, 0, 0, self->folder, error))
    return FALSE;

  g_autoptr(GraftProgram) tar =
    graft_program_start(GRAFT_STRINGS("/usr/bin/env", "tar", "--extract", "--xz", "--no-same-owner",
                                      "--file", archive, "--directory", self->work,
                                      "--transform=s,.*/,,", "--wildcards", libraries, "*/LICENSE"),
                        graft_progress_cancellable(progress), error);
  if (tar == NULL)
    return FALSE;
  g_free(graft_program_read_text(tar, GRAFT_MIB));

  gboolean ok = graft_program_finish(tar, &messages);
  return !g_cancellable_set_error_if_cancelled(graft_progress_cancellable(progress), error) &&
         (ok || graft_fail(error, "%s", g_strstrip(messages)));
}

/* The library that is searched for comes last, so that a copy is never found without its parts. */
static gboolean
put_in_place(const Installer *self, GError **error)
{
  for (const char *const *stem = GRAFT_STRINGS("LICENSE", "libcublasLt.so", "libcublas.so");
       *stem != NULL; stem++) {
    g_autofree char *name = g_str_has_suffix(*stem, ".so")
                              ? g_strdup_printf("%s.%d", *stem, self->major)
                              : g_strdup(*stem);
    g_autofree char *link = g_build_filename(self->work, name, NULL),
                    *to = g_build_filename(self->folder, name, NULL);
    g_autofree char *target = g_file_read_link(link, NULL);
    g_autofree char *from = g_build_filename(self->work, target != NULL ? target : name, NULL);

    if (g_rename(from, to) != 0)
      return graft_fail_writing(to, error);
  }
  return TRUE;
}

static void
remove_work(const Installer *self)
{
  g_autoptr(GPtrArray) names = graft_folder_list(self->work, NULL);

  for (guint i = 0; names != NULL && i < names->len; i++) {
    g_autofree char *path = g_build_filename(self->work, names->pdata[i], NULL);
    g_unlink(path);
  }
  g_rmdir(self->work);
}

static gboolean
install(const GraftCudaSystem *system, const GraftChannel *channel, GError **error)
{
  const char *mirror = g_getenv("GRAFT_NVIDIA_MIRROR");
  g_autofree char *folder = graft_cublas_own_folder(),
                  *work = g_build_filename(folder, "incomplete", NULL);
  Installer self = {channel, mirror != NULL && *mirror != '\0' ? mirror : NVIDIA_ARCHIVES, folder,
                    work, MIN(system->driver_version / 1000, 13)};
  g_autofree char *archive = g_strdup_printf("%s/cublas-%d.tar.xz", work, self.major);
  g_autoptr(GError) cause = NULL;

  if (!graft_folder_make(work, error))
    return FALSE;

  int lock = g_open(folder, O_RDONLY | O_CLOEXEC, 0);
  gboolean is_busy = flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  if (!is_busy && fetch_archive(&self, archive, &cause) && unpack(&self, archive, &cause) &&
      put_in_place(&self, &cause))
    remove_work(&self);
  close(lock);

  if (is_busy)
    return graft_fail(error, _("Another Graft is installing cuBLAS. Wait until it has finished."));
  if (cause != NULL && !graft_error_is_cancelled(cause))
    return graft_fail(error,
                      _("Cannot install cuBLAS from %s: %s. Check the connection and the free disk "
                        "space, then try again: the download resumes."),
                      self.origin, cause->message);
  if (cause == NULL)
    return TRUE;
  g_propagate_error(error, g_steal_pointer(&cause));
  return FALSE;
}

GraftEvent *
graft_install_cublas(const GraftOptions *options, const GraftChannel *channel, GError **error)
{
  g_autoptr(GraftCudaSystem) system = graft_cuda_system_new(options->cuda_libraries);

  /* A folder that is named wrongly would hide what is installed. */
  if (system->lacks_cublas && !g_error_matches(system->problem, GRAFT_ERROR, GRAFT_ERROR_INPUT)) {
    if (!install(system, channel, error))
      return NULL;
    graft_cuda_system_free(system);
    system = graft_cuda_system_new(options->cuda_libraries);
  }
  for (int i = 0; i < system->n_gpus; i++)
    if (graft_cuda_system_check_gpu(system, i, NULL))
      return graft_event_copy(&(GraftEvent){GRAFT_EVENT_FINISHED, .path = system->cublas_path});
  graft_cuda_system_check_gpu(system, 0, error);
  return NULL;
}
