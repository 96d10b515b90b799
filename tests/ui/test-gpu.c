/* Journeys with a GPU. Each needs build-aux/simulated-gpu with settings of its own. */
#include "journey.h"

static void
open_device_step(void)
{
  begin();
  drop(write_preset("steps=1\nwarmup=0\nbatch-size=1\nresolution=16\nsample-every=0\n"
                    "validate-every=0\ndevice=cuda"));
  visit("Device");
}

static void
train_on(const char *device)
{
  press("Review");
  press("_Start Training");
  await_state(newest_run(), GRAFT_RUN_FINISHED);
  see(format("on the %s", device));
  quit();
}

TEST(works)
{
  open_device_step();

  const char *gpu = settled_draft()->check->device.gpu;
  g_assert_nonnull(gpu);

  see(format("%s, 8.0\u00a0GiB of VRAM", gpu));
  g_assert_null(find("Use the _CPU"));
  g_assert_true(find("Copied to the GPU") != NULL && find("Estimated time") != NULL);
  press("Model");
  AWAIT(screen_says("VRAM to spare") && find("Fits") != NULL &&
        find("Fits with block swap") != NULL);
  train_on(gpu);
}

TEST(int8)
{
  open_device_step();
  g_assert_true(find("int8-attention") != NULL && find("One step with int8 matmul") != NULL);

  GraftInt8Times before = settled_draft()->check->int8,
                 after = set("int8-products", "on")->check->int8;
  see("One step without int8 matmul");
  g_assert_cmpfloat(before.with, ==, after.with);
  g_assert_cmpfloat(before.without, ==, after.without);
  g_assert_cmpfloat(after.with, ==, settled_draft()->check->forecast.times[0].seconds);
  train_on(settled_draft()->check->device.gpu);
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

TEST(old)
{
  fall_back("needs an RTX 20 or newer", FALSE);
}

TEST(no_cublas)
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

TEST(install)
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
