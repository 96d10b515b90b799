/* Prints how promptly the window answers. These are measurements, not tests: docs/performance.md.
 */
#include "journey.h"

#include "base/file.h"
#include "options/preset.h"
#include "run/views.h"
#include "tools/example.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

#define IMAGES 10000
#define SAMPLES 2000
#define POINTS 1000000

static GPollFunc plain_poll;
static gint64 woke, longest;
static gint64 cpu_woke,
  cpu_longest; /* the same in this thread's CPU time, which load hardly changes */

static gint64
cpu_time(void)
{
  struct timespec now;

  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * G_USEC_PER_SEC + now.tv_nsec / 1000;
}

/* Everything between two polls is time in which the window could not answer. */
static int
timed_poll(GPollFD *descriptors, guint count, int timeout)
{
  longest = MAX(longest, g_get_monotonic_time() - woke);
  cpu_longest = MAX(cpu_longest, cpu_time() - cpu_woke);

  int ready = plain_poll(descriptors, count, timeout);
  woke = g_get_monotonic_time();
  cpu_woke = cpu_time();
  return ready;
}

static void
start_watching(void)
{
  longest = cpu_longest = 0;
  woke = g_get_monotonic_time();
  cpu_woke = cpu_time();
}

static void
report_stall(const char *during)
{
  printf("Longest stall %-44s %5.0f ms, %3.0f of CPU time\n", during, (double) longest / 1000,
         (double) cpu_longest / 1000);
}

static double
seconds_since_process_start(void)
{
  g_autofree char *text = NULL;
  struct timespec now;

  g_file_get_contents("/proc/self/stat", &text, NULL, NULL);
  clock_gettime(CLOCK_BOOTTIME, &now);

  g_auto(GStrv) fields = g_strsplit(text, " ", -1);
  return (double) now.tv_sec + (double) now.tv_nsec / 1e9 -
         g_ascii_strtod(fields[21], NULL) / (double) sysconf(_SC_CLK_TCK);
}

static char *
write_many_images(void)
{
  g_autoptr(GraftImage) image = graft_image_new((GraftSize){320, 240, 0});
  g_autofree char *first = test_path("many/first.png");

  for (int i = 0; i < 320 * 240 * 3; i++)
    image->pixels[i] = i / 3 % 320 * (i % 3) / 3;
  graft_image_save_png(image, first, NULL);

  g_autoptr(GBytes) png = graft_file_read(first, GRAFT_MIB, NULL);
  for (int i = 1; i < IMAGES; i++) {
    g_free(test_write(format("many/%d.png", i), g_bytes_get_data(png, NULL),
                      (gssize) g_bytes_get_size(png)));
    put(format("many/%d.txt", i), format("a gradient, number %d, tag%d", i, i % 100));
  }
  return test_path("many");
}

static void
measure_images(void)
{
  g_autofree char *folder = write_many_images();

  press("_New Project");
  press("Model");
  press("Practice model");
  visit("Dataset");
  start_watching();
  graft_window_open(GRAFT_WINDOW(window()), folder);
  settled_draft();
  report_stall("while scanning 10,000 images");

  GtkAdjustment *down = gtk_scrollable_get_vadjustment(GTK_SCROLLABLE(see("image-grid")));
  start_watching();
  for (int frame = 0; frame < 200; frame++) {
    gtk_adjustment_set_value(down,
                             gtk_adjustment_get_value(down) + (frame % 50 == 49 ? 40000 : 60));
    linger(16);
  }
  report_stall("while scrolling through them");
}

static void
report_settled(const char *during)
{
  settled_draft();
  linger(300);
  report_stall(during);
  start_watching();
}

static void
measure_editing(void)
{
  start_watching();
  for (int i = 0; i < 10; i++) {
    act("image-grid", i < 5 ? "dataset.zoom-out" : "dataset.zoom-in");
    linger(200);
  }
  report_settled("while zooming");
  type("search-images", "tag7");
  linger(300);
  type("search-images", "");
  report_settled("while searching");
  filter("order", "size");
  filter("filter", "duplicates");
  linger(300);
  filter("filter", "");
  filter("order", "");
  report_settled("while sorting and filtering");
  select_images(1, IMAGES - 1);
  press("exclude");
  settled_draft();
  press("Undo");
  report_settled("while excluding them, and undoing that");
  act("caption-tools", "captions.add-tags");
  type("tags", "measured");

  const GraftDatasetStore *dataset = settled_draft()->dataset;
  gint64 began = g_get_monotonic_time();

  answer("_Add");
  AWAIT(dataset->unsaved == 0);
  printf("%-58s %5.0f ms\n", "Until the tag is saved in their captions",
         (double) (g_get_monotonic_time() - began) / 1000);
  report_settled("while tagging them");
  press("_View");
  for (int i = 0; i < 20; i++)
    press("Next Image");
  report_settled("while paging through the large view");
}

static void
measure_brush(void)
{
  g_autoptr(GraftMask) ramp = graft_mask_new((GraftSize){3, 2, 0}, 60);
  graphene_point_t circle[120];

  ramp->levels[1] = 255;

  g_autoptr(GBytes) png = graft_mask_encode(ramp, (GraftSize){8688, 5792, 0});
  g_free(test_write("large/a.png", g_bytes_get_data(png, NULL), (gssize) g_bytes_get_size(png)));
  graft_window_open(GRAFT_WINDOW(window()), at("large"));
  settled_draft();
  press("_Mask");
  linger(3000);

  graphene_point_t middle = {(float) gtk_widget_get_width(see("canvas")) / 2,
                             (float) gtk_widget_get_height(see("canvas")) / 2};
  for (gsize i = 0; i < G_N_ELEMENTS(circle); i++)
    circle[i] = GRAPHENE_POINT_INIT(middle.x + (60 + i) * cosf((float) i / 8),
                                    middle.y + (60 + i) * sinf((float) i / 8));
  start_watching();
  drag_on(see("canvas"), circle, 1);
  report_settled("at a first stroke on 50 megapixels");

  GdkFrameClock *clock = gtk_widget_get_frame_clock(window());
  gint64 frames = gdk_frame_clock_get_frame_counter(clock), began = g_get_monotonic_time();

  drag_on(see("canvas"), circle, G_N_ELEMENTS(circle));
  printf("%-58s %5.0f ms\n", "Between the frames of a long stroke",
         (double) (g_get_monotonic_time() - began) / 1000 /
           (double) (gdk_frame_clock_get_frame_counter(clock) - frames));
  report_settled("during that stroke, and while it is saved");
}

static GraftRun *
start_example(const char *changes)
{
  g_autofree char *folder = test_path("example"), *preset = graft_example_write(folder, NULL);
  g_autoptr(GraftOptions) options = graft_options_new();

  graft_preset_load(options, preset, NULL);
  graft_preset_parse(options, changes, folder, "", NULL);

  g_autoptr(GraftRun) run = graft_run_new(options);
  graft_queue_add(queue(), run);
  gtk_widget_activate_action(window(), "win.show", "^ay", options->output);
  return newest_run();
}

/* Events arrive ten times a second, so the example is stretched until each phase can be caught. */
static void
measure_stopping(void)
{
  static const struct {
    GraftPhase phase;
    const char *changes;
  } phases[] = {
    {GRAFT_PHASE_SCANNING, "images=../many"},
    {GRAFT_PHASE_CACHING, "resolution=256"},
    {GRAFT_PHASE_TRAINING, ""},
    {GRAFT_PHASE_VALIDATING, "resolution=256"},
    {GRAFT_PHASE_SAMPLING, "sample-steps=500"},
  };

  for (gsize i = 0; i < G_N_ELEMENTS(phases); i++) {
    const GraftRun *run = start_example(format("output=stopped%zu\n%s", i, phases[i].changes));

    AWAIT(run->progress != NULL && run->progress->phase == phases[i].phase);

    gint64 pressed = g_get_monotonic_time();
    press("_Stop");
    AWAIT(run->state == GRAFT_RUN_STOPPED);
    printf("Stop answers while %-39s %5.0f ms\n", graft_phase_name(phases[i].phase),
           (double) (g_get_monotonic_time() - pressed) / 1000);
  }
}

static void
measure_running(void)
{
  GraftRun *run = start_example("flip=on");

  linger(100);
  start_watching();
  AWAIT(run->state == GRAFT_RUN_FINISHED);
  report_stall("while the example caches and trains");

  for (int step = run->step + 1; step <= POINTS; step++) {
    float loss = (float) (exp(-step / 3e5) + g_test_rand_double());
    GraftMetric row = {step, loss, 1e-4F, NAN, 1, 1, .video_validation_loss = NAN};

    graft_history_note(run->history, &(GraftEvent){GRAFT_EVENT_STEP, .step = step, .metric = row});
  }
  run->step = run->options->steps = POINTS;
  start_watching();
  g_signal_emit_by_name(run, "changed");
  for (int frame = 0; frame < 50; frame++) {
    gtk_widget_queue_draw(see("chart"));
    linger(20);
  }
  report_stall("while charting a million points");
}

/* Four prompts at 500 steps, each a file of 1024 × 1024. */
static void
measure_gallery(void)
{
  GraftRun *run = start_example("output=gallery\nsteps=1\nwarmup=0\nsample-every=0");
  g_autoptr(GraftImage) image = graft_image_new((GraftSize){1024, 1024, 0});

  AWAIT(run->state == GRAFT_RUN_FINISHED);
  for (int i = 0; i < 1024 * 1024 * 3; i++)
    image->pixels[i] = i / 3 % 1024 * (i % 3) / 8 + g_test_rand_int_range(0, 8);
  graft_image_save_png(image, at("sample.png"), NULL);
  for (int i = 0; i < SAMPLES; i++) {
    const char *path = at(format("sample-%d.png", i));

    g_assert_no_errno(link(at("sample.png"), path));
    graft_history_note(run->history,
                       &(GraftEvent){GRAFT_EVENT_SAMPLE, .step = i / 4, .index = i % 4,
                                     .text = format("prompt %d", i % 4), .path = path});
  }
  linger(500);
  start_watching();
  g_signal_emit_by_name(run, "changed");
  linger(500);
  report_stall("while a gallery of 2,000 samples opens");

  GtkAdjustment *across = gtk_scrolled_window_get_hadjustment(GTK_SCROLLED_WINDOW(see("gallery")));
  start_watching();
  for (int frame = 0; frame < 200; frame++) {
    gtk_adjustment_set_value(across,
                             gtk_adjustment_get_value(across) + (frame % 50 == 49 ? 10000 : 60));
    linger(16);
  }
  report_stall("while scrolling through it");
}

int
main(int argc, char **argv)
{
  test_init(&argc, &argv);
  launch();
  AWAIT(gdk_frame_clock_get_frame_counter(gtk_widget_get_frame_clock(window())) > 0);
  printf("%-58s %5.0f ms\n", "From the process's start to the first frame",
         1000 * seconds_since_process_start());

  plain_poll = g_main_context_get_poll_func(NULL);
  g_main_context_set_poll_func(NULL, timed_poll);
  if (argc < 2 || g_str_equal(argv[1], "gallery"))
    measure_gallery();
  if (argc > 1 && g_str_equal(argv[1], "gallery")) {
    quit();
    return EXIT_SUCCESS;
  }
  measure_images();
  measure_editing();
  measure_brush();
  if (argc < 2 || !g_str_equal(argv[1], "dataset")) {
    measure_stopping();
    measure_running();
  }
  quit();
  return EXIT_SUCCESS;
}
