/* Journeys with a GPU. Each needs build-aux/simulated-gpu with settings of its own. */
#include "journey.h"

static void
open_device_step(void)
{
  begin_with_preset("steps=1\nwarmup=0\nbatch-size=1\nresolution=16\nsample-every=0\n"
                    "validate-every=0\ndevice=cuda");
  press("Device");
  settled_draft();
}

static void
train_on(const char *device)
{
  g_autofree char *line = g_strconcat("on the ", device, NULL);

  press("Review");
  press("_Start Training");
  await_state(newest_run(), GRAFT_RUN_FINISHED);
  see(line);
  quit();
}

static void
test_a_gpu_that_works(void)
{
  open_device_step();

  const char *gpu = settled_draft()->check->device.gpu;
  g_assert_nonnull(gpu);

  g_autofree char *line = g_strconcat(gpu, ", 8.0\u00a0GiB of VRAM", NULL);
  see(line);
  g_assert_null(find("Use the _CPU"));
  g_assert_true(find("Copied to the GPU") != NULL && find("Estimated time") != NULL);
  press("Model");
  AWAIT(screen_says("VRAM to spare") && find("Fits") != NULL &&
        find("Fits with block swap") != NULL);
  train_on(gpu);
}

static void
fall_back(const char *advice, gboolean asks_for_folder)
{
  open_device_step();
  g_assert_true(screen_says("cannot be used") && screen_says(advice));
  g_assert_true((find("cuda-libraries") != NULL) == asks_for_folder);
  g_assert_true((find("_Install cuBLAS") != NULL) == asks_for_folder);
  press("Use the _CPU");
  AWAIT(screen_says("that is free"));
  train_on("CPU");
}

static void
test_an_old_gpu(void)
{
  fall_back("needs an RTX 20 or newer", FALSE);
}

static void
test_no_cublas(void)
{
  fall_back("needs NVIDIA’s cuBLAS", TRUE);
}

/* NVIDIA's layout, with the simulated cuBLAS in the archive. */
static void
write_archive(const char *folder)
{
  g_autoptr(GError) error = NULL;
  int status = 0;
  const char *script =
    "set -e; mkdir -p x/lib; echo terms >x/LICENSE; : >x/lib/libcublasLt.so.13;"
    "cp \"${LD_LIBRARY_PATH%%:*}/../libsimulated-cublas.so\" x/lib/libcublas.so.13; tar -cJf "
    "x.tar.xz x;"
    "entry=$(printf '{\"relative_path\": \"x.tar.xz\", \"sha256\": \"%s\", \"size\": \"%s\"}'"
    " $(sha256sum <x.tar.xz | cut -c-64) $(wc -c <x.tar.xz));"
    "echo '{\"libcublas\": {\"linux-x86_64\": '$entry', \"linux-sbsa\": '$entry'}}' "
    ">redistrib_13.0.2.json";

  g_assert_true(g_spawn_sync(folder, (char *[]){"/bin/sh", "-c", (char *) script, NULL}, NULL, 0,
                             NULL, NULL, NULL, NULL, &status, &error));
  g_assert_cmpint(status, ==, 0);
}

static void
test_installing_cublas(void)
{
  open_device_step();

  GObject *nvidia = nvidia_start(g_get_home_dir());
  type("cuda-libraries", g_get_home_dir());
  g_assert_true(settled_draft()->check->device.lacks_cublas && !screen_says("--cuda-libraries"));
  press("_Install cuBLAS");
  AWAIT(screen_says("Cannot install cuBLAS") && screen_says("404"));
  write_archive(g_get_home_dir());
  press("_Install cuBLAS");
  AWAIT(!settled_draft()->check->device.lacks_cublas);
  g_assert_null(find("_Install cuBLAS"));
  train_on(settled_draft()->check->device.gpu);
  g_object_unref(nvidia);
}

int
main(int argc, char **argv)
{
  test_init(&argc, &argv);
  g_test_add_func("/gpu/works", test_a_gpu_that_works);
  g_test_add_func("/gpu/old", test_an_old_gpu);
  g_test_add_func("/gpu/no-cublas", test_no_cublas);
  g_test_add_func("/gpu/install", test_installing_cublas);
  return g_test_run();
}
