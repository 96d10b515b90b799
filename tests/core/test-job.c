/* Whole runs of the example through the worker thread, short enough for the sanitizers. */
#include "support.h"

#include "base/file.h"
#include "dataset/robot/robot.h"
#include "job/job.h"
#include "job/series.h"
#include "options/preset.h"
#include "runs/run-folder.h"
#include "tools/example.h"
#include "train/setup/prepare.h"
#include "train/train-step.h"

#include <glib/gstdio.h>
#include <math.h>

static GraftOptions *
short_example(const char *output)
{
  g_autofree char *folder = test_path("example"), *preset = graft_example_write(folder, NULL);
  g_autofree char *text = g_strconcat(
    "steps=5\nwarmup=1\nbatch-size=2\nrank=2\nresolution=32\nsample-steps=2\nsample-every=2\n"
    "sample-prompt=a\nvalidate-every=3\nflip=on\noutput=",
    output, NULL);
  GraftOptions *options = graft_options_new();

  g_assert_true(graft_preset_load(options, preset, NULL));
  g_assert_true(graft_preset_parse(options, text, folder, "", NULL));
  return options;
}

/* Every event to the last. The job is stopped when the first of the kind @stop_at arrives. */
static GPtrArray *
collect(GraftJob *job, GraftEventKind stop_at)
{
  GPtrArray *events = g_ptr_array_new_with_free_func((GDestroyNotify) graft_event_free);
  GraftEvent *event = NULL;

  do {
    event = graft_job_next_event(job, 120 * G_TIME_SPAN_SECOND);
    g_assert_nonnull(event);
    g_assert_cmpstr(event->kind == GRAFT_EVENT_FAILED ? event->text : NULL, ==, NULL);
    g_ptr_array_add(events, event);
    if (event->kind == stop_at)
      graft_job_stop(job);
  } while (!graft_event_is_last(event));
  g_assert_null(graft_job_next_event(job, 0));
  graft_job_free(job);
  return events;
}

static int
count(const GPtrArray *events, GraftEventKind kind)
{
  int found = 0;

  for (guint i = 0; i < events->len; i++)
    found += ((const GraftEvent *) events->pdata[i])->kind == kind;
  return found;
}

static GBytes *
train(const GraftOptions *options)
{
  g_autoptr(GPtrArray) events =
    collect(graft_job_start(graft_train, options, TRUE), GRAFT_EVENT_FINISHED);
  g_autofree char *path = graft_run_lora_path(options);

  g_assert_cmpint(count(events, GRAFT_EVENT_FINISHED), ==, 1);
  return graft_file_read(path, 64 * GRAFT_MIB, NULL);
}

TEST(events_and_commands)
{
  g_autoptr(GraftOptions) options = short_example("run");
  GraftJob *job = graft_job_start(graft_train, options, TRUE);

  graft_job_command(job, GRAFT_COMMAND_SAVE, NULL);
  graft_job_command(job, GRAFT_COMMAND_SET_PROMPTS, "one\ntwo [trigger]");
  graft_job_command(job, GRAFT_COMMAND_SAMPLE, NULL);

  g_autoptr(GPtrArray) events = collect(job, GRAFT_EVENT_FINISHED);
  g_assert_cmpint(count(events, GRAFT_EVENT_STEP), ==, 5);
  g_assert_cmpint(count(events, GRAFT_EVENT_VALIDATION), ==, 3);     /* steps 0, 3 and 5 */
  g_assert_cmpint(count(events, GRAFT_EVENT_CHECKPOINT), ==, 2);     /* 1 and 5 */
  g_assert_cmpint(count(events, GRAFT_EVENT_SAMPLE), ==, 1 + 2 * 4); /* 0, then 1, 2, 4 and 5 */
  g_assert_cmpint(count(events, GRAFT_EVENT_LATENT_PREVIEW), ==, 2L * (1 + 2 * 4));

  options->lora = graft_run_lora_path(options);
  g_clear_pointer(&options->output, g_free);

  g_autoptr(GPtrArray) generated =
    collect(graft_job_start(graft_sample, options, FALSE), GRAFT_EVENT_FINISHED);
  g_assert_cmpint(count(generated, GRAFT_EVENT_SAMPLE), ==, 1);
}

static void
assert_stopping_changes_nothing(int replicas)
{
  g_autoptr(GraftOptions) straight = short_example("straight"), stopped = short_example("stopped");

  straight->replicas = stopped->replicas = replicas;
  straight->batch_size = stopped->batch_size = 2 / straight->replicas;

  g_autoptr(GBytes) expected = train(straight);

  g_ptr_array_unref(
    collect(graft_job_start(graft_train, stopped, TRUE), GRAFT_EVENT_LATENT_PREVIEW));
  stopped->resume = TRUE;
  g_ptr_array_unref(collect(graft_job_start(graft_train, stopped, TRUE), GRAFT_EVENT_STEP));

  g_autoptr(GBytes) actual = train(stopped);
  g_autoptr(GArray) rows = graft_metrics_read(stopped->output, G_MAXINT);
  g_assert_true(g_bytes_equal(actual, expected));
  g_assert_cmpuint(rows->len, ==, 6);
}

TEST(a_cancelled_step_changes_nothing)
{
  assert_stopping_changes_nothing(1);
}

TEST(replicas_stop_together)
{
  assert_stopping_changes_nothing(2);
}

TEST(validation_leaves_the_masters_alone)
{
  g_autoptr(GraftOptions) watched = short_example("watched"), alone = short_example("alone");

  watched->validate_every = watched->sample_every = 1;
  alone->validate_every = alone->sample_every = 0;

  g_autoptr(GBytes) first = train(watched), second = train(alone);
  g_assert_true(g_bytes_equal(first, second));
}

TEST(a_series_knows_its_extremes)
{
  GraftSeries series;

  graft_series_init(&series);
  for (int step = 0; step < 3000; step += 3)
    graft_series_append(&series, step, (float) g_test_rand_double());
  for (int round = 0; round < 500; round++) {
    int from = g_test_rand_int_range(-5, 3000), to = g_test_rand_int_range(from + 9, 3010);
    GraftSpan span =
      graft_series_span(&series, graft_series_find(&series, from), graft_series_find(&series, to));
    GraftSpan plain = {INFINITY, -INFINITY};

    for (guint i = 0; i < series.points->len; i++) {
      GraftPoint point = graft_series_point(&series, i);

      if (point.step >= from && point.step < to)
        plain = graft_span_join(plain, (GraftSpan){point.value, point.value});
    }
    g_assert_true(span.low == plain.low && span.high == plain.high);
    g_assert_cmpint(graft_series_nearest(&series, from)->step, ==,
                    CLAMP((from + 1) / 3 * 3, 0, 2997));
  }
  graft_series_clear(&series);
}

/* The images' folder goes away at the first wait after an update is queued. */
static struct {
  GraftBackend real;
  gboolean has_updated;
  const char *folder;
} spy;

static void
spy_on_compute(GraftBackend *backend, const GraftCall *call)
{
  spy.has_updated |= call->node->op == GRAFT_OP_ADAMW;
  spy.real.compute(backend, call);
}

static gboolean
spy_on_wait(GraftBackend *backend, GError **error)
{
  g_autofree char *elsewhere = test_path("elsewhere");

  if (spy.has_updated && spy.folder != NULL)
    g_assert_no_errno(g_rename(g_steal_pointer(&spy.folder), elsewhere));
  return spy.real.wait(backend, error);
}

TEST(the_next_batch_is_read_during_the_step)
{
  g_autoptr(GraftOptions) options = short_example("ahead");
  g_autoptr(GError) error = NULL;

  options->cache_latents = GRAFT_TOGGLE_OFF;

  g_autoptr(GraftSetup) setup = graft_setup_new(options, GRAFT_LOAD_ALL, NULL, NULL);
  GraftBackend *backend = setup->device->backend;
  GraftTrainerState position = {.optimizer = graft_optimizer_start(GRAFT_F32)};
  GraftTrainStep train_step = {0};
  GraftLogger records = {0};
  g_autofree char *folder = test_path(".");
  g_autoptr(GArray) rows = graft_metrics_read(folder, 0);
  GraftMetric row;

  g_assert_true(graft_pipeline_start(setup->pipeline, NULL, NULL));
  g_assert_true(graft_train_step_open(&train_step, setup, 0, NULL, NULL));
  g_assert_true(graft_logger_open(&records, folder, 0, rows, NULL));
  spy.real = *backend;
  spy.folder = options->images;
  backend->compute = spy_on_compute;
  backend->wait = spy_on_wait;

  /* The second step has its images by then, and is not blamed for those of the third. */
  g_assert_true(graft_train_step_run(&train_step, &position, &records, &row, NULL));
  g_assert_false(g_file_test(options->images, G_FILE_TEST_EXISTS));
  g_assert_true(graft_train_step_run(&train_step, &position, &records, &row, NULL));
  g_assert_false(graft_train_step_run(&train_step, &position, &records, &row, &error));
  g_assert_nonnull(strstr(error->message, options->images));
  g_assert_cmpint(position.step, ==, 2);
  graft_logger_clear(&records);
  graft_train_step_clear(&train_step);
}

/* Two edits share a caption and a target, and start from different images. */
TEST(a_cache_key_covers_what_its_encoder_reads)
{
  g_autoptr(GraftOptions) options = short_example("keys");
  g_autoptr(GraftSetup) setup = graft_setup_new(options, GRAFT_LOAD_ALL, NULL, NULL);
  g_autoptr(GraftEncodeCache) cache =
    graft_encode_cache_new(setup->pipeline, setup->options, NULL, NULL);
  g_auto(GraftTokens) tokens = graft_model_tokenize(setup->model, "a mushroom");
  GraftItem **items = (GraftItem **) setup->data.main->items->pdata, edit = *items[0];
  GraftImageFile target = *edit.image;
  GraftInput blind = GRAFT_TEXT_INPUT, seeing = blind;
  GraftDigestHex keys[2][2];

  seeing.sources |= GRAFT_SOURCE_REFERENCES;
  edit.image = &target;
  target.n_references = 1;
  for (int i = 0; i < 4; i++) {
    GraftAugmentedItem item = graft_augment_none(&edit);

    target.references[0] = (GraftImageFile *) items[1 + i % 2]->image;
    keys[i / 2][i % 2] = graft_digest_hex(graft_encode_cache_key(
      cache, &(GraftEncoding){.input = i < 2 ? &blind : &seeing}, &item, &tokens));
  }
  g_assert_cmpstr(keys[0][0].text, ==, keys[0][1].text);
  g_assert_cmpstr(keys[1][0].text, !=, keys[1][1].text);
}

TEST(loading_errors_name_their_option)
{
  const struct {
    const char *key;
    GraftModelSource source;
  } cases[] = {
    {"vae", {GRAFT_PRACTICE_MODEL, .vae = "/dev/null/absent"}},
    {"tokenizer", {GRAFT_PRACTICE_MODEL, .tokenizer = "/dev/null/absent"}},
    {"variant", {GRAFT_PRACTICE_MODEL, .variant = "absent"}},
    {"zero-snr",
     {GRAFT_PRACTICE_MODEL,
      .overrides = {.prediction = GRAFT_PREDICTS_NOISE, .zero_snr = GRAFT_TOGGLE_ON}}},
  };

  for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
    g_autoptr(GError) error = NULL;

    g_assert_null(graft_model_open(cases[i].source, GRAFT_LOAD_TEXT, NULL, &error));
    g_assert_cmpstr(graft_error_get_option(error), ==, cases[i].key);
  }
}

TEST(a_refused_combination_names_the_option_at_fault)
{
  for (const char *const *key = GRAFT_STRINGS("concept", "class-images", "class-prompt");
       *key != NULL; key++) {
    g_autoptr(GraftOptions) options = short_example("combined");
    g_auto(GraftTrainingData) data = {.spec = graft_lerobot_format.default_spec};
    g_autoptr(GError) error = NULL;

    g_assert_true(graft_options_set_key(options, *key, options->images, NULL));
    g_assert_false(graft_training_data_scan(&data, options, NULL, &error));
    g_assert_cmpstr(graft_error_get_option(error), ==, *key);
  }
}
