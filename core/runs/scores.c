#include "runs/scores.h"

#include "base/file.h"

#include <math.h>

#define VERSION 1

/* Of the variety of the dataset, or of the first samples of the same prompts if that is less. */
#define LEAST_SHARE_OF_VARIETY 0.33F

static void
clear_sample(gpointer data)
{
  GraftSampleScore *sample = data;

  g_free(sample->file);
  g_free(sample->nearest);
}

static void
clear_step(gpointer step)
{
  g_array_unref(((GraftStepScore *) step)->samples);
}

static void
unref_step(gpointer step)
{
  g_atomic_rc_box_release_full(step, clear_step);
}

GraftScores *
graft_scores_new(GraftDigest id, GraftDatasetScore dataset)
{
  GraftScores scores = {id, dataset, g_ptr_array_new_with_free_func(unref_step)};
  return g_atomic_rc_box_dup(sizeof scores, &scores);
}

GraftScores *
graft_scores_ref(GraftScores *scores)
{
  return g_atomic_rc_box_acquire(scores);
}

static void
clear_scores(gpointer scores)
{
  g_ptr_array_unref(((GraftScores *) scores)->steps);
}

void
graft_scores_unref(GraftScores *scores)
{
  g_atomic_rc_box_release_full(scores, clear_scores);
}

GraftStepScore *
graft_scores_add_step(GraftScores *scores, int step)
{
  GraftStepScore *added = g_atomic_rc_box_new0(GraftStepScore);

  *added =
    (GraftStepScore){step, g_array_new(FALSE, FALSE, sizeof(GraftSampleScore)), .variety = NAN};
  g_array_set_clear_func(added->samples, clear_sample);
  g_ptr_array_add(scores->steps, added);
  return added;
}

void
graft_scores_share_step(GraftScores *scores, const GraftStepScore *step)
{
  g_ptr_array_add(scores->steps, g_atomic_rc_box_acquire((gpointer) step));
}

const GraftStepScore *
graft_scores_find(const GraftScores *scores, int step)
{
  for (guint i = 0; scores != NULL && i < scores->steps->len; i++)
    if (((const GraftStepScore *) scores->steps->pdata[i])->step == step)
      return scores->steps->pdata[i];
  return NULL;
}

const GraftStepScore *
graft_scores_latest(const GraftScores *scores)
{
  return scores != NULL && scores->steps->len > 0 ? scores->steps->pdata[scores->steps->len - 1]
                                                  : NULL;
}

float
graft_step_likeness(const GraftStepScore *step)
{
  float sum = 0;

  GRAFT_FOR_ELEMENTS (const GraftSampleScore, sample, step->samples)
    sum += sample->likeness;
  return sum / (float) step->samples->len;
}

const GraftSampleScore *
graft_step_most_similar(const GraftStepScore *step)
{
  const GraftSampleScore *most = &g_array_index(step->samples, GraftSampleScore, 0);

  GRAFT_FOR_ELEMENTS (const GraftSampleScore, sample, step->samples)
    most = sample->similarity > most->similarity ? sample : most;
  return most;
}

gboolean
graft_sample_is_copy(const GraftScores *scores, const GraftSampleScore *sample)
{
  return sample->similarity >= scores->dataset.copy_limit;
}

int
graft_step_count_copies(const GraftScores *scores, const GraftStepScore *step)
{
  int copies = 0;

  GRAFT_FOR_ELEMENTS (const GraftSampleScore, sample, step->samples)
    copies += graft_sample_is_copy(scores, sample);
  return copies;
}

/* Prompts that gave much the same from the start say nothing about the LoRA. */
float
graft_step_least_variety(const GraftScores *scores, const GraftStepScore *step)
{
  GRAFT_FOR_EACH (const GraftStepScore, first, scores->steps)
    if (graft_digest_equal(first->prompts, step->prompts))
      return LEAST_SHARE_OF_VARIETY * fminf(first->variety, scores->dataset.variety);
  return NAN;
}

static float
get_figure(const json_t *object, const char *key)
{
  const json_t *value = json_object_get(object, key);
  return json_is_number(value) && fabs(json_number_value(value)) <= 2
           ? (float) json_number_value(value)
           : NAN;
}

static gboolean
get_digest(const json_t *object, const char *key, GraftDigest *digest)
{
  const char *hex = graft_json_get_string(object, key);
  return hex != NULL && graft_digest_parse(hex, digest);
}

/* -1 unless it is a count. */
static int
get_count(const json_t *object, const char *key)
{
  const json_t *value = json_object_get(object, key);
  return json_is_integer(value) && json_integer_value(value) <= G_MAXINT
           ? (int) MAX(json_integer_value(value), -1)
           : -1;
}

static gboolean
read_step(GraftStepScore *step, const json_t *object)
{
  const json_t *samples = json_object_get(object, "samples");

  for (gsize i = 0; i < json_array_size(samples); i++) {
    const json_t *entry = json_array_get(samples, i);
    GraftSampleScore sample = {
      g_strdup(graft_json_get_string(entry, "file")), get_figure(entry, "likeness"),
      g_strdup(graft_json_get_string(entry, "nearest")), get_figure(entry, "similarity")};

    g_array_append_val(step->samples, sample);
    if (sample.file == NULL || sample.nearest == NULL || isnan(sample.likeness + sample.similarity))
      return FALSE;
  }
  step->variety = get_figure(object, "variety");
  return step->samples->len > 0 && get_digest(object, "prompts", &step->prompts) &&
         get_digest(object, "stamp", &step->stamp);
}

GraftScores *
graft_scores_from_json(const json_t *root, int last_step)
{
  const json_t *dataset = json_object_get(root, "dataset"), *steps = json_object_get(root, "steps");
  g_autoptr(GraftScores) scores = graft_scores_new(
    (GraftDigest){0},
    (GraftDatasetScore){get_count(dataset, "images"), get_count(dataset, "masked"),
                        get_figure(dataset, "low"), get_figure(dataset, "high"),
                        get_figure(dataset, "copy_limit"), get_figure(dataset, "variety")});
  int previous = -1;

  if (get_count(root, "version") != VERSION || !get_digest(root, "id", &scores->id))
    return NULL;
  for (gsize i = 0; i < json_array_size(steps); i++) {
    int step = get_count(json_array_get(steps, i), "step");

    if (step > last_step)
      break;
    if (step <= previous ||
        !read_step(graft_scores_add_step(scores, step), json_array_get(steps, i)))
      return NULL;
    previous = step;
  }
  return g_steal_pointer(&scores);
}

GraftScores *
graft_scores_read(const char *folder, int last_step)
{
  g_autofree char *path = g_build_filename(folder, GRAFT_RUN_SCORES, NULL);
  g_autoptr(json_t) root = graft_json_read(path, NULL);

  return graft_scores_from_json(root, last_step);
}

json_t *
graft_dataset_score_to_json(const GraftDatasetScore *dataset)
{
  return json_pack(
    "{s:i, s:i, s:o, s:o, s:o, s:o}", "images", dataset->images, "masked", dataset->masked, "low",
    graft_json_number(dataset->low), "high", graft_json_number(dataset->high), "copy_limit",
    graft_json_number(dataset->copy_limit), "variety", graft_json_number(dataset->variety));
}

json_t *
graft_step_score_to_json(const GraftScores *scores, const GraftStepScore *step)
{
  json_t *samples = json_array();

  GRAFT_FOR_ELEMENTS (const GraftSampleScore, sample, step->samples)
    json_array_append_new(samples, json_pack("{s:o, s:o, s:o, s:o, s:b}", "file",
                                             graft_json_string(sample->file), "likeness",
                                             graft_json_number(sample->likeness), "nearest",
                                             graft_json_string(sample->nearest), "similarity",
                                             graft_json_number(sample->similarity), "is_copy",
                                             graft_sample_is_copy(scores, sample)));
  return json_pack("{s:i, s:o, s:o, s:b, s:o}", "step", step->step, "likeness",
                   graft_json_number(graft_step_likeness(step)), "variety",
                   graft_json_number(step->variety), "lacks_variety",
                   graft_step_lacks_variety(scores, step), "samples", samples);
}

gboolean
graft_scores_write(const GraftScores *scores, const char *folder, GError **error)
{
  json_t *steps = json_array();

  GRAFT_FOR_EACH (const GraftStepScore, step, scores->steps) {
    json_t *object = graft_step_score_to_json(scores, step);

    json_object_update_new(object,
                           json_pack("{s:s, s:s}", "prompts", graft_digest_hex(step->prompts).text,
                                     "stamp", graft_digest_hex(step->stamp).text));
    json_array_append_new(steps, object);
  }

  g_autoptr(json_t) root =
    json_pack("{s:i, s:s, s:o, s:o}", "version", VERSION, "id", graft_digest_hex(scores->id).text,
              "dataset", graft_dataset_score_to_json(&scores->dataset), "steps", steps);
  g_autofree char *path = g_build_filename(folder, GRAFT_RUN_SCORES, NULL);
  g_autofree char *text = graft_json_to_text(root);

  return graft_file_write(path, text, strlen(text), error);
}
