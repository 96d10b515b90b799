/* Journeys with a GPU. Each needs build-aux/simulated-gpu with settings of its own. */
#include "journey.h"

#include "base/format.h"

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

/* tests/cuda/test_int8.py brings the model, and the GPU that the advice is for. */
static void
try_memory_settings(gboolean is_advised)
{
  static const char *const settings[][2] = {
    {"vram", "8"},       {"vram", "1.5"},       {"vram", "24"}, {"offload-weights", "on"},
    {"recompute", "on"}, {"cache-text", "off"}, {"ram", "1"}};
  const char *model = g_getenv("GRAFT_LARGE_MODEL");

  if (model == NULL) {
    g_test_skip("GRAFT_LARGE_MODEL is not set");
    return;
  }
  begin();
  press("_New Project");
  set("model", model);
  visit("Device");

  GraftInt8Times first = set("ram", "64")->check->int8;
  g_assert_cmpfloat(first.with, >, 0);
  g_assert_cmpint(settled_draft()->options->int8_matmul, ==, is_advised);
  g_assert_cmpint(
    screen_says(format("a step takes %s with it and %s without", graft_format_step(first.with).text,
                       graft_format_step(first.without).text)),
    ==, is_advised);
  for (gsize i = 0; i < G_N_ELEMENTS(settings); i++) {
    set(settings[i][0], settings[i][1]);
    g_assert_cmpfloat(settled_draft()->check->int8.gain, ==, first.gain);
    g_assert_cmpint(settled_draft()->options->int8_matmul, ==, is_advised);
    g_assert_cmpint(screen_says("Int8 matmul is recommended"), ==, is_advised);
  }
  g_assert_false(settled_draft()->check->forecast.fits);
  quit();
}

TEST(int8_advised)
{
  try_memory_settings(TRUE);
}

TEST(int8_not_advised)
{
  try_memory_settings(FALSE);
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
