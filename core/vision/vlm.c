#include "vision/vlm.h"

#include "networks/llm.h"
#include "networks/smolvlm-tower.h"

#include <math.h>

/* Every shape needs a plan, so Qwen3-VL sees an image at the nearest of these, in tokens. */
static const GraftSize buckets[] = {{16, 16, 0}, {18, 14, 0}, {14, 18, 0}, {19, 13, 0}, {13, 19, 0},
                                    {21, 12, 0}, {12, 21, 0}, {25, 10, 0}, {10, 25, 0}};

#define N_BUCKETS G_N_ELEMENTS(buckets)

static const GraftTokenizerClass gpt2_tokenizer = {
  "GPT2Tokenizer", "<|endoftext|>",
  "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"};

typedef struct {
  const GraftNetworkClass *tower;
  const GraftTokenizerClass *tokenizer;
  const char *start, *before_image, *after_image, *end; /* of the chat template */
  const char *before_answer;
} Architecture;

static const Architecture architectures[] = {
  [GRAFT_VLM_SMOLVLM] = {&graft_smolvlm_tower_class, &gpt2_tokenizer,
                         "<|im_start|>User:", "<fake_token_around_image><global-img>",
                         "<fake_token_around_image>", "<end_of_utterance>\nAssistant:", " "},
  [GRAFT_VLM_QWEN3] = {&graft_vision_tower_class, &graft_llm_tokenizer_class, "<|im_start|>user\n",
                       "<|vision_start|>", "<|vision_end|>", "<|im_end|>\n<|im_start|>assistant\n",
                       ""},
};

/* A prompt with its plans. Those for a still spare it the longer KV cache of a clip. */
typedef struct {
  GArray *ids;      /* all that follows the images */
  GArray *not_next; /* the ids that cannot be the first to be added */
  const GraftPlan *prefill, *decode;
} Request;

struct GraftVlm {
  const Architecture *architecture;
  GraftInference *inference;
  GraftNetwork *tower;
  GraftLlm *llm;
  int max_tokens;
  const GraftPlan *encode[N_BUCKETS];
  Request still, clip;

  /* The answer in hand. */
  const Request *request;
  GraftLlmSequence sequence;
  GArray *answer;
  GraftAnswerState state;
  float *features, *logits;
};

GraftVlmKind
graft_vlm_kind(const GraftConfig *config)
{
  const char *type = graft_json_get_string(config->root, "model_type");

  if (type != NULL && g_strv_contains(GRAFT_STRINGS("idefics3", "smolvlm"), type))
    return GRAFT_VLM_SMOLVLM;
  return g_strcmp0(type, "qwen3_vl") == 0 ? GRAFT_VLM_QWEN3 : GRAFT_VLM_NONE;
}

/* SmolVLM squeezes every image into one square. */
static gboolean
has_buckets(const GraftNetwork *tower)
{
  return tower->class == &graft_vision_tower_class;
}

static GraftSize
bucket_size(const GraftNetwork *tower, gsize bucket)
{
  if (!has_buckets(tower)) {
    int side = ((const GraftVit *) tower)->embedding.side;
    return (GraftSize){side, side, 0};
  }

  int side = 2 * ((const GraftVisionTower *) tower)->patch;
  return (GraftSize){buckets[bucket].width * side, buckets[bucket].height * side, 0};
}

static double
distortion(GraftSize a, GraftSize b)
{
  return fabs(log((double) a.width * b.height / ((double) a.height * b.width)));
}

static gsize
find_bucket(const GraftVlm *self, GraftSize size)
{
  gsize best = 0;

  for (gsize i = 1; has_buckets(self->tower) && i < N_BUCKETS; i++)
    if (distortion(size, buckets[i]) < distortion(size, buckets[best]))
      best = i;
  return best;
}

/* [1, tokens, width], with DeepStack's features beside each token's own. */
static GraftTensor *
encode(GraftScope scope, gsize bucket)
{
  const GraftNetwork *tower = scope.network;
  GraftSize size = bucket_size(tower, bucket);

  if (!has_buckets(tower))
    return tower->class->encode(scope, graft_inference_pixels(scope.graph, size.width));

  GraftImageFeatures features =
    graft_vision_tower_encode(scope, &(GraftBatchShape){.n_references = 1, .references = {size}});
  GraftTensor *all = features.tokens;

  for (int i = 0; i < ((const GraftVisionTower *) tower)->n_deepstack; i++) {
    graft_require_fit(all, GRAFT_OP_CONCAT, features.deepstack[i] != NULL);
    all = features.deepstack[i] != NULL ? graft_op_concat(all, features.deepstack[i]) : all;
  }
  return all;
}

static void
check_tower(GraftScope scope, gpointer data)
{
  encode(scope, 0);
}

static void
check_llm(GraftScope scope, gpointer data)
{
  graft_llm_decode(scope, 1);
}

/* SmolVLM's takes its width from the language model's config, and its tokens pass for text. */
static gboolean
connect_tower(GraftVlm *self, GError **error)
{
  return !has_buckets(self->tower) ||
         graft_llm_set_tower(self->llm, (const GraftVisionTower *) self->tower, error);
}

/* Another model's tokenizer would spell the template's tokens out. */
static gboolean
load_tokenizer(GraftVlm *self, const char *source, const GraftProgress *progress, GError **error)
{
  g_autoptr(GraftRepository) repository = graft_repository_open(source, progress, error);
  GraftLlm *llm = self->llm;

  if (repository != NULL)
    llm->tokenizer =
      graft_byte_tokenizer_load(repository, "", self->architecture->tokenizer, error);
  if (llm->tokenizer == NULL)
    return FALSE;

  g_autoptr(GArray) mark =
    graft_byte_tokenizer_encode(llm->tokenizer, self->architecture->after_image);
  return (mark->len == 1 && graft_byte_tokenizer_largest_id(llm->tokenizer) < llm->vocabulary) ||
         graft_refuse(
           error, _("The tokenizer in “%s” is another model’s. Download the model again."), source);
}

static void
append_ids(GArray *ids, GArray *more)
{
  g_array_append_vals(ids, more->data, more->len);
  g_array_unref(more);
}

static GArray *
tokenize(const GraftVlm *self, GraftVlmPrompt prompt)
{
  const GraftByteTokenizer *tokenizer = self->llm->tokenizer;
  GArray *ids = graft_byte_tokenizer_encode_plain(tokenizer, prompt.instruction);
  g_autofree char *answer = g_strconcat(
    *prompt.answer != '\0' ? self->architecture->before_answer : "", prompt.answer, NULL);

  append_ids(ids, graft_byte_tokenizer_encode(tokenizer, self->architecture->end));
  append_ids(ids, graft_byte_tokenizer_encode_plain(tokenizer, answer));
  return ids;
}

static GArray *
first_ids(const GraftVlm *self, const char *const *words)
{
  GArray *first = g_array_new(FALSE, FALSE, sizeof(gint32));

  for (; words != NULL && *words != NULL; words++) {
    g_autoptr(GArray) ids = graft_byte_tokenizer_encode_plain(self->llm->tokenizer, *words);
    g_array_append_vals(first, ids->data, MIN(ids->len, 1));
  }
  return first;
}

static void
add_template(GraftVlm *self, const char *text)
{
  g_autoptr(GArray) ids = graft_byte_tokenizer_encode(self->llm->tokenizer, text);
  graft_llm_sequence_add_text(&self->sequence, ids, 0, ids->len);
}

static void
start_sequence(GraftVlm *self, const Request *request, int images, gsize bucket)
{
  graft_llm_sequence_clear(&self->sequence);
  self->sequence = graft_llm_sequence_new();
  self->request = request;
  add_template(self, self->architecture->start);
  for (int i = 0; i < images; i++) {
    add_template(self, self->architecture->before_image);
    if (has_buckets(self->tower))
      graft_llm_sequence_add_image(&self->sequence, self->llm->tower,
                                   bucket_size(self->tower, bucket));
    else
      graft_llm_sequence_add_flat_image(&self->sequence,
                                        ((const GraftSmolVlmTower *) self->tower)->tokens);
    add_template(self, self->architecture->after_image);
  }
  graft_llm_sequence_add_text(&self->sequence, request->ids, 0, request->ids->len);
}

/* The first bucket has the most tokens. The prompt's last token is left to the first step. */
static gboolean
plan_request(GraftVlm *self, Request *request, GraftVlmPrompt prompt, int images, GError **error)
{
  request->ids = tokenize(self, prompt);
  request->not_next = first_ids(self, prompt.not_next);
  start_sequence(self, request, images, 0);

  gint64 rows = self->sequence.tokens->len - 1L, capacity = rows + self->max_tokens;
  GraftScope scope = graft_inference_record(self->inference, &self->llm->parent);

  graft_llm_prefill(scope, rows, capacity);
  request->prefill =
    graft_inference_plan(self->inference, scope.graph, NULL, (GraftEntry){0}, error);
  if (request->prefill == NULL)
    return FALSE;
  scope = graft_inference_record(self->inference, &self->llm->parent);
  request->decode =
    graft_inference_plan(self->inference, scope.graph, graft_llm_decode(scope, capacity),
                         (GraftEntry){.repeats = TRUE}, error);
  return request->decode != NULL;
}

static gboolean
plan_tower(GraftVlm *self, GError **error)
{
  for (gsize i = 0; i < (has_buckets(self->tower) ? N_BUCKETS : 1); i++) {
    GraftScope scope = graft_inference_record(self->inference, self->tower);

    self->encode[i] = graft_inference_plan(self->inference, scope.graph, encode(scope, i),
                                           (GraftEntry){.stage = GRAFT_STAGE_TOWER}, error);
    if (self->encode[i] == NULL)
      return FALSE;
  }
  return TRUE;
}

static gint64
count_features(const GraftVlm *self, gsize bucket)
{
  return graft_elements(graft_graph_find_port(self->encode[bucket]->graph, "result"));
}

GraftVlm *
graft_vlm_open(const GraftVlmSettings *settings, GraftInference *inference,
               const GraftProgress *progress, GError **error)
{
  g_autoptr(GraftVlm) self = g_new0(GraftVlm, 1);

  self->architecture = &architectures[settings->kind];
  self->inference = inference;
  self->max_tokens = settings->max_tokens;
  self->answer = g_array_new(FALSE, FALSE, sizeof(gint32));
  self->tower = graft_network_open(&(GraftNetwork){self->architecture->tower, .name = "tower"},
                                   settings->source, GRAFT_STORAGE_AS_STORED, check_tower, NULL,
                                   progress, error);
  if (self->tower == NULL)
    return NULL;
  self->llm = (GraftLlm *) graft_network_open(&(GraftNetwork){&graft_llm_class, .name = "llm"},
                                              settings->source, GRAFT_STORAGE_AS_STORED, check_llm,
                                              NULL, progress, error);
  if (self->llm == NULL || !connect_tower(self, error) ||
      !load_tokenizer(self, settings->source, progress, error) || !plan_tower(self, error) ||
      !plan_request(self, &self->still, settings->still, 1, error) ||
      (settings->clip.instruction != NULL &&
       !plan_request(self, &self->clip, settings->clip, GRAFT_CLIP_FRAMES, error)) ||
      !graft_inference_start(inference, (GraftNetwork *[]){self->tower, &self->llm->parent, NULL},
                             progress, error))
    return NULL;
  self->features = g_new(float, count_features(self, 0) * GRAFT_CLIP_FRAMES);
  self->logits = g_new(float, self->llm->vocabulary);
  return g_steal_pointer(&self);
}

static void
request_clear(Request *request)
{
  g_clear_pointer(&request->ids, g_array_unref);
  g_clear_pointer(&request->not_next, g_array_unref);
}

void
graft_vlm_free(GraftVlm *self)
{
  g_clear_pointer(&self->tower, graft_network_free);
  if (self->llm != NULL)
    graft_network_free(&self->llm->parent);
  request_clear(&self->still);
  request_clear(&self->clip);
  graft_llm_sequence_clear(&self->sequence);
  g_array_unref(self->answer);
  g_free(self->features);
  g_free(self->logits);
  g_free(self);
}

gboolean
graft_vlm_read(GraftVlm *self, GraftImage *const *images, int count, GCancellable *cancellable,
               GError **error)
{
  gsize bucket = find_bucket(self, images[0]->size);
  GraftSize size = bucket_size(self->tower, bucket);
  g_autofree float *pixels = g_new(float, 3 * graft_size_pixels(size));
  GraftConditions conditions = {{.n_references = 1, .references = {size}},
                                .references = (const float *[]){pixels}};

  for (int i = 0; i < count; i++) {
    graft_image_crop(images[i], (GraftCrop){.scaled = size, .size = size}, pixels);
    if (!graft_inference_run(self->inference, self->encode[bucket], conditions, pixels,
                             self->features + i * count_features(self, bucket), cancellable, error))
      return FALSE;
  }
  start_sequence(self, count > 1 ? &self->clip : &self->still, count, bucket);
  self->sequence.features = self->features;
  self->state = GRAFT_ANSWER_OPEN;
  g_array_set_size(self->answer, 0);
  return graft_inference_run(self->inference, self->request->prefill,
                             (GraftConditions){.sequence = &self->sequence}, NULL, NULL,
                             cancellable, error);
}

/* Any added token ends the answer, since none of them is text. */
gboolean
graft_vlm_step(GraftVlm *self, GCancellable *cancellable, GError **error)
{
  gint32 best = 0;

  if (self->state != GRAFT_ANSWER_OPEN)
    return TRUE;
  if (!graft_inference_run(self->inference, self->request->decode,
                           (GraftConditions){.sequence = &self->sequence}, NULL, self->logits,
                           cancellable, error))
    return FALSE;
  for (guint i = 0; self->answer->len == 0 && i < self->request->not_next->len; i++)
    self->logits[g_array_index(self->request->not_next, gint32, i)] = -INFINITY;
  for (gint32 id = 1; id < self->llm->vocabulary; id++)
    best = self->logits[id] > self->logits[best] ? id : best;
  if (!isfinite(self->logits[best]))
    return graft_fail(error, _("The captioner gives numbers that are not finite. Try --precision "
                               "fp32, or download it again."));
  if (graft_byte_tokenizer_is_added(self->llm->tokenizer, best)) {
    self->state = GRAFT_ANSWER_ENDED;
    return TRUE;
  }
  graft_llm_sequence_add_id(&self->sequence, best);
  g_array_append_val(self->answer, best);
  if ((int) self->answer->len == self->max_tokens)
    self->state = GRAFT_ANSWER_CUT_OFF;
  return TRUE;
}

GraftAnswerState
graft_vlm_state(const GraftVlm *self)
{
  return self->state;
}

char *
graft_vlm_text(const GraftVlm *self)
{
  return graft_byte_tokenizer_decode(self->llm->tokenizer, self->answer);
}

const float *
graft_vlm_logits(const GraftVlm *self, int *count)
{
  *count = self->llm->vocabulary;
  return self->logits;
}
