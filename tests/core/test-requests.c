/* The test bench without the window: prompts, stars, and requests to a run and to a loaded model.
 */
#include "support.h"

#include "base/file.h"
#include "job/job.h"
#include "options/preset.h"
#include "runs/bench-log.h"
#include "runs/run-folder.h"
#include "runs/stars.h"
#include "tools/bench-session.h"
#include "tools/example.h"
#include "tools/grid.h"

TEST(a_prompt_has_its_own_settings)
{
  g_autoptr(GraftPrompt) prompt = graft_prompt_parse(
    "a cat --ar 2 x--w 1 --n blurry, --dark --w 768 --h 512 --d 18446744073709551615 --s 20 --l 0",
    NULL);

  g_assert_cmpstr(prompt->text, ==, "a cat --ar 2 x--w 1");
  g_assert_cmpstr(prompt->negative, ==, "blurry, --dark");
  g_assert_true(prompt->width == 768 && prompt->height == 512 && prompt->steps == 20);
  g_assert_true(prompt->guidance == 0 && prompt->has_seed && prompt->seed == G_MAXUINT64);
  for (const char *const *line =
         GRAFT_STRINGS("a --w", "a --h 8", "--s 0", "a --d -1", "a --l nan");
       *line != NULL; line++) {
    g_autoptr(GError) error = NULL;

    g_assert_null(graft_prompt_parse(*line, &error));
    g_assert_error(error, GRAFT_ERROR, GRAFT_ERROR_INPUT);
  }
}

static char *
copy_fixture(const char *fixture, const char *name)
{
  g_autofree char *text = graft_file_read_text(
    g_test_get_filename(G_TEST_DIST, "fixtures", fixture, NULL), GRAFT_MIB, NULL);
  return test_write(name, text, -1);
}

TEST(the_first_formats_are_read)
{
  g_autofree char *folder = test_path("run"),
                  *file = copy_fixture("stars-v1.json", "run/stars.json"),
                  *log = copy_fixture("bench-history-v1.jsonl", "run/bench/history.jsonl"),
                  *image = test_write("run/bench/0123456789abcdef.png", "", 0),
                  *sample = test_path("run/samples/step-000100-1.png");
  g_autoptr(GraftStars) stars = graft_stars_read(folder, NULL);

  g_assert_true(graft_stars_have_step(stars, 300) && !graft_stars_have_step(stars, 200));
  g_assert_true(graft_stars_have_image(stars, folder, sample));
  g_assert_true(graft_file_append(log, "{\"version\": 1, \"file\": \"cut sh", NULL));

  g_autoptr(GArray) records = graft_bench_log_read(folder);
  const GraftBenchRecord *record = &g_array_index(records, GraftBenchRecord, 0);
  g_assert_cmpuint(records->len, ==, 1);
  g_assert_cmpstr(record->path, ==, image);
  g_assert_cmpstr(record->folder, ==, folder);
  g_assert_true(record->step == 100 && record->strength == 0.75);

  /* A newer file is not written over. */
  g_assert_true(graft_file_write(file, "{\"version\": 2}", 14, NULL));
  g_assert_null(graft_star_image(&(GraftOptions){.output = folder}, sample, TRUE, NULL));

  g_autofree char *kept = graft_file_read_text(file, GRAFT_MIB, NULL);
  g_assert_cmpstr(kept, ==, "{\"version\": 2}");
}

static GraftOptions *
short_example(const char *changes)
{
  g_autofree char *folder = test_path("example"), *preset = graft_example_write(folder, NULL);
  g_autofree char *text =
    g_strconcat("steps=4\nwarmup=0\nbatch-size=1\nrank=2\nresolution=32\nsample-steps=2\n"
                "sample-prompt=a\nvalidate-every=0\ncheckpoint-every=1\nlayers=attention\n"
                "learning-rate=0.03\n",
                changes, NULL);
  GraftOptions *options = graft_options_new();

  g_assert_true(graft_preset_load(options, preset, NULL));
  g_assert_true(graft_preset_parse(options, text, folder, "", NULL));
  return options;
}

/* Returns the answers to the @command, which may be NULL, and which is taken. */
static GPtrArray *
train(const GraftOptions *options, GraftCommand *command)
{
  g_autoptr(GraftJob) job = graft_job_start(graft_train, options, FALSE);
  GPtrArray *answers = g_ptr_array_new_with_free_func((GDestroyNotify) graft_event_free);
  int step = 0;

  if (command != NULL)
    graft_job_send(job, command);
  for (;;) {
    g_autoptr(GraftEvent) event = graft_job_next_event(job, 120 * G_TIME_SPAN_SECOND);

    g_assert_cmpstr(event->kind == GRAFT_EVENT_FAILED ? event->text : NULL, ==, NULL);
    step = event->kind == GRAFT_EVENT_STEP ? event->step : step;
    if (graft_event_is_last(event))
      return answers;
    if (graft_event_is_of_cell(event)) {
      g_assert_cmpint(step, ==, 1);
      g_ptr_array_add(answers, g_steal_pointer(&event));
    }
  }
}

TEST(a_starred_checkpoint_is_not_pruned)
{
  g_autoptr(GraftOptions) options = short_example("keep-checkpoints=1\nsample-every=0");

  options->stop_after = 1;
  g_ptr_array_unref(train(options, NULL));
  g_assert_cmpint(graft_run_starred_step(options), ==, 0);
  g_assert_null(graft_star_checkpoint(options, 3, TRUE, NULL));
  graft_stars_free(graft_star_checkpoint(options, 1, TRUE, NULL));
  options->stop_after = 0;
  options->resume = TRUE;
  g_ptr_array_unref(train(options, NULL));

  g_autoptr(GArray) steps = graft_run_list_lora_steps(options);
  g_assert_cmpmem(steps->data, steps->len * sizeof(int), ((int[]){1, 4}), 2 * sizeof(int));
  graft_stars_free(graft_star_checkpoint(options, 4, TRUE, NULL));
  g_assert_cmpint(graft_run_starred_step(options), ==, 4);
  graft_stars_free(graft_star_checkpoint(options, 4, FALSE, NULL));
  g_assert_cmpint(graft_run_starred_step(options), ==, 1);
}

/* The base model and two checkpoints, with a second prompt of another size. */
static GraftCommand *
request_grid(const GraftOptions *run)
{
  g_autoptr(GraftOptions) options = graft_options_new();
  GraftCommand *command = graft_command_new_request();

  options->files = g_strdupv((char *[]){run->output, NULL});
  graft_options_set_key(options, "checkpoints", "2,4", NULL);
  graft_options_set_key(options, "strengths", "0.5", NULL);
  graft_options_set_key(options, "sample-prompt", "a star --s 3 --n red\na star --w 48", NULL);

  g_autoptr(GraftGrid) grid = graft_grid_new(options, NULL);
  for (int i = 0; i < grid->columns * grid->rows; i++)
    g_ptr_array_add(command->requests,
                    graft_options_copy(grid->cells[(i + 1) % 6].request)); /* a LoRA comes first */
  return command;
}

static GBytes *
read_result(const GraftOptions *options)
{
  g_autofree char *path = graft_run_lora_path(options);
  return graft_file_read(path, 64 * GRAFT_MIB, NULL);
}

static int
largest_difference(const GraftImage *a, const GraftImage *b)
{
  int largest = 0;

  g_assert_cmpuint(graft_size_pixels(a->size), ==, graft_size_pixels(b->size));
  for (gsize i = 0; i < 3 * graft_size_pixels(a->size); i++)
    largest = MAX(largest, ABS(a->pixels[i] - b->pixels[i]));
  return largest;
}

static void
assert_served_in_training(const char *changes)
{
  g_autoptr(GraftOptions) first = short_example(changes), second = graft_options_copy(first);
  g_autofree char *folder = test_path("example/second");

  graft_options_set_key(second, "output", folder, NULL);
  g_ptr_array_unref(train(first, NULL));

  g_autoptr(GPtrArray) answers = train(second, request_grid(first));
  g_autoptr(GBytes) undisturbed = read_result(first), disturbed = read_result(second);
  g_assert_true(g_bytes_equal(undisturbed, disturbed));
  g_assert_cmpuint(answers->len, ==, 6);

  GraftChannel channel = {.progress.cancellable = g_cancellable_new()};
  g_test_queue_unref(channel.progress.cancellable);
  g_autoptr(GraftCommand) command = request_grid(first);
  g_autoptr(GraftBenchSession) session = graft_bench_session_new();
  g_auto(GraftServing) serving = graft_serving_start(command, &channel);
  const GraftEvent *earlier = NULL;

  GRAFT_FOR_EACH (const GraftEvent, answer, answers) {
    g_autoptr(GraftImage) image = graft_bench_session_serve(session, &serving, answer_index, NULL);

    g_assert_cmpint(answer->kind, ==,
                    image->size.width == 48 ? GRAFT_EVENT_CELL_DECLINED : GRAFT_EVENT_CELL);
    if (answer->kind != GRAFT_EVENT_CELL)
      continue;
    g_assert_cmpint(largest_difference(answer->image, image), ==, 0);
    g_assert_true(earlier == NULL || largest_difference(earlier->image, image) > 0);
    earlier = answer;
  }
  g_assert_cmpint(graft_bench_session_costs(session).models, ==, 1);
  g_assert_cmpint(graft_bench_session_costs(session).pipelines, ==, 1);
}

TEST(a_request_is_served_at_the_next_step_and_changes_nothing)
{
  assert_served_in_training("");
}

TEST(the_same_with_an_average_and_a_trained_text_encoder)
{
  assert_served_in_training("ema=0.5\ntrain-text-encoder=on");
}
