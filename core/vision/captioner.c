#include "vision/captioner.h"

#include "io/video/video.h"
#include "vision/caption-prompt.h"
#include "vision/tagger.h"

#define LEAST_SIDE 512 /* a larger image may be decoded at a fraction of its size, down to this */
#define MAX_TOKENS 96
#define MAX_FREE_TOKENS 320 /* of the answer to a person's own instruction */
#define MAX_INSTRUCTION_BYTES 4096
#define MAX_CLASS_WORD_BYTES 100

struct GraftCaptioner {
  char *title;
  GraftCaptionSettings settings; /* it owns the class word and the instruction */
  GraftInference *inference;

  /* It has a tagger, or else the rest. */
  GraftTagger *tagger;
  GraftVlm *vlm;
  GraftCaptionPrompt still, clip;
};

/* NULL for a text that says nothing. */
static char *
copy_text(const char *text)
{
  g_autofree char *copy = g_strstrip(g_utf8_make_valid(text != NULL ? text : "", -1));
  return *copy != '\0' ? g_steal_pointer(&copy) : NULL;
}

static gboolean
check_length(const char *key, const char *text, int most, GError **error)
{
  return text == NULL || strlen(text) <= (gsize) most ||
         graft_refuse_option(error, key, _("--%s has more than %d bytes. Shorten it."), key, most);
}

static gboolean
take_settings(GraftCaptioner *self, const GraftCaptionSettings *given, GError **error)
{
  char *word = copy_text(given->class_word);

  self->settings = (GraftCaptionSettings){
    .goal = given->goal,
    .class_word = word != NULL ? g_strdelimit(word, "\n\r\t", ' ') : NULL,
    .instruction = copy_text(given->instruction),
    .threshold = given->threshold > 0 ? given->threshold : GRAFT_DEFAULT_TAG_THRESHOLD,
  };
  return check_length("class-word", word, MAX_CLASS_WORD_BYTES, error) &&
         check_length("instruction", self->settings.instruction, MAX_INSTRUCTION_BYTES, error);
}

static const GraftOffer *
find_offer(const char *model, const GraftOptions *options)
{
  if (model == NULL)
    return graft_captioner_default(options)->offer;
  for (const GraftCaptionerInfo *info = graft_captioners; info->name != NULL; info++)
    if (g_ascii_strcasecmp(model, info->name) == 0 || g_str_equal(model, info->offer->id))
      return info->offer;
  return NULL;
}

static gboolean
refuse_model(const char *model, GError **error)
{
  g_autoptr(GString) names = g_string_new(NULL);

  for (const GraftCaptionerInfo *info = graft_captioners; info->name != NULL; info++)
    g_string_append_printf(names, "%s%s", names->len > 0 ? ", " : "", info->name);
  return graft_refuse_option(error, "captioner",
                             _("“%s” is no captioner that Graft knows. Give one of %s, or a folder "
                               "or Hugging Face id of one of those kinds."),
                             model, names->str);
}

static gboolean
open_vlm(GraftCaptioner *self, GraftVlmKind kind, const char *source, const GraftProgress *progress,
         GError **error)
{
  const char *warning = graft_caption_prompt_warning(kind, &self->settings);

  if (warning != NULL)
    graft_progress_notify(progress, warning);
  self->still = graft_caption_prompt_new(kind, &self->settings, FALSE);
  self->clip = graft_caption_prompt_new(kind, &self->settings, TRUE);

  GraftVlmSettings settings = {kind, source, graft_caption_prompt_for_vlm(&self->still),
                               graft_caption_prompt_for_vlm(&self->clip),
                               self->settings.instruction != NULL ? MAX_FREE_TOKENS : MAX_TOKENS};
  self->vlm = graft_vlm_open(&settings, self->inference, progress, error);
  return self->vlm != NULL;
}

static gboolean
open_model(GraftCaptioner *self, const char *source, const GraftProgress *progress, GError **error)
{
  if (!g_file_test(source, G_FILE_TEST_IS_DIR) &&
      (!graft_is_hub_id(source) || g_file_test(source, G_FILE_TEST_EXISTS)))
    return refuse_model(source, error);

  g_autoptr(GraftRepository) repository = graft_repository_open(source, progress, error);
  g_autoptr(GraftConfig) config =
    repository != NULL ? graft_repository_config(repository, "", "config.json", error) : NULL;

  if (config == NULL || !graft_progress_report(progress, GRAFT_PHASE_LOADING, 0, 0, NULL, error))
    return FALSE;
  if (graft_vlm_kind(config) != GRAFT_VLM_NONE)
    return open_vlm(self, graft_vlm_kind(config), source, progress, error);
  if (json_object_get(config->root, "architecture") == NULL) /* which is timm's key */
    return refuse_model(source, error);
  if (self->settings.instruction != NULL)
    return graft_refuse_option(error, "instruction",
                               _("A tagger follows no instruction. Leave out --instruction, or "
                                 "choose another --captioner."));
  self->tagger = graft_tagger_open(source, self->inference, progress, error);
  return self->tagger != NULL;
}

GraftCaptioner *
graft_captioner_open(const GraftCaptionSettings *settings, const GraftOptions *options,
                     const GraftProgress *progress, GError **error)
{
  g_autoptr(GraftCaptioner) self = g_new0(GraftCaptioner, 1);
  const GraftOffer *offer = find_offer(settings->model, options);

  self->title = g_strdup(offer != NULL ? offer->title : settings->model);
  if (!take_settings(self, settings, error) ||
      (self->inference = graft_inference_open(options, progress, error)) == NULL)
    return NULL;
  graft_offer_announce(offer, progress);
  if (!open_model(self, offer != NULL ? offer->id : settings->model, progress, error)) {
    graft_offer_explain(offer, error);
    return NULL;
  }
  graft_engine_set_profile(self->inference->runner->engine, settings->profile);
  return g_steal_pointer(&self);
}

void
graft_captioner_free(GraftCaptioner *self)
{
  g_clear_pointer(&self->inference, graft_inference_free);
  g_clear_pointer(&self->tagger, graft_tagger_free);
  g_clear_pointer(&self->vlm, graft_vlm_free);
  graft_caption_prompt_clear(&self->still);
  graft_caption_prompt_clear(&self->clip);
  g_free((char *) self->settings.class_word);
  g_free((char *) self->settings.instruction);
  g_free(self->title);
  g_free(self);
}

const char *
graft_captioner_title(const GraftCaptioner *self)
{
  return self->title;
}

static char *
describe(GraftCaptioner *self, GraftImage *const *images, int count, GCancellable *cancellable,
         GError **error)
{
  gboolean is_clip = count > 1 && self->clip.instruction != NULL;
  const GraftCaptionPrompt *prompt = is_clip ? &self->clip : &self->still;

  if (!graft_vlm_read(self->vlm, is_clip ? images : images + count / 2, is_clip ? count : 1,
                      cancellable, error))
    return NULL;
  while (graft_vlm_step(self->vlm, cancellable, error)) {
    GraftAnswerState state = graft_vlm_state(self->vlm);
    g_autofree char *text = graft_vlm_text(self->vlm);

    if (state != GRAFT_ANSWER_OPEN || graft_caption_prompt_is_answered(prompt, text))
      return graft_caption_prompt_finish(prompt, text, state == GRAFT_ANSWER_CUT_OFF);
  }
  return NULL;
}

static char *
tag(GraftCaptioner *self, GraftImage *const *images, int count, GCancellable *cancellable,
    GError **error)
{
  g_autofree float *probabilities =
    graft_tagger_predict(self->tagger, images, count, cancellable, error);

  return probabilities != NULL
           ? graft_tags_choose(self->tagger->tags, probabilities, &self->settings)
           : NULL;
}

static void
keep_frame(const GraftImage *frame, int index, gpointer data)
{
  GraftImage **images = data;

  g_clear_pointer(&images[index], graft_image_unref);
  images[index] = graft_image_new(frame->size);
  memcpy(images[index]->pixels, frame->pixels, 3 * graft_size_pixels(frame->size));
}

/* Each frame is from the middle of an equal part. */
static gboolean
read_frames(const GraftImageFile *file, int min_side, GraftImage **images,
            GCancellable *cancellable, GError **error)
{
  g_autoptr(GraftVideo) video =
    file->video != NULL ? graft_video_ref(file->video)
                        : graft_video_open(file->path, GRAFT_VIDEO_QUICKLY, cancellable, error);
  int frames[GRAFT_CLIP_FRAMES];

  if (video == NULL)
    return FALSE;

  double start = graft_video_time(video, file->curation.trim.first),
         length = graft_trim_duration(video, file->curation.trim);

  for (int i = 0; i < GRAFT_CLIP_FRAMES; i++)
    frames[i] = graft_video_frame_at(video, start + length * (i + 0.5) / GRAFT_CLIP_FRAMES);
  return graft_video_read(video,
                          (GraftVideoRequest){frames, GRAFT_CLIP_FRAMES, min_side, keep_frame,
                                              (gpointer) images, cancellable},
                          error);
}

/* Takes @image, which is at its full size if @file has a crop. */
static GraftImage *
cut_to_crop(GraftImage *image, const GraftImageFile *file)
{
  GraftRect part = file->curation.crop;

  if (part.width == 0 || !graft_size_equal(image->size, file->size))
    return image;

  GraftImage *cut = graft_image_new(graft_rect_size(part));
  gsize row = 3UL * part.width;

  for (gsize y = 0; y < (gsize) part.height; y++)
    memcpy(cut->pixels + y * row,
           image->pixels + 3 * ((part.top + y) * image->size.width + part.left), row);
  graft_image_unref(image);
  return cut;
}

/* Whatever keeps a file from being read is that file's fault. */
static gboolean
read_file(const GraftImageFile *file, GPtrArray *images, GCancellable *cancellable, GError **error)
{
  gboolean is_clip =
    graft_is_video_name(file->path) || (file->video != NULL && file->curation.trim.count > 0);
  int min_side = file->curation.crop.width > 0 ? 0 : LEAST_SIDE;
  GraftImage *read[GRAFT_CLIP_FRAMES] = {0};
  g_autoptr(GError) cause = NULL;

  if (is_clip)
    read_frames(file, min_side, read, cancellable, &cause);
  else
    read[0] = graft_image_load(file->path, min_side, NULL, &cause);
  for (int i = 0; i < GRAFT_CLIP_FRAMES; i++)
    if (read[i] != NULL)
      g_ptr_array_add(images, cut_to_crop(read[i], file));
  return !g_cancellable_set_error_if_cancelled(cancellable, error) &&
         (cause == NULL || graft_refuse(error, "%s", cause->message));
}

char *
graft_captioner_caption(GraftCaptioner *self, const GraftImageFile *file, GCancellable *cancellable,
                        GError **error)
{
  g_autoptr(GPtrArray) images = g_ptr_array_new_with_free_func((GDestroyNotify) graft_image_unref);

  if (!read_file(file, images, cancellable, error))
    return NULL;

  g_autofree char *caption = (self->tagger != NULL ? tag : describe)(
    self, (GraftImage *const *) images->pdata, (int) images->len, cancellable, error);
  if (caption != NULL && *caption == '\0')
    return graft_refuse_null(error, self->tagger != NULL ? _("No tag reaches the threshold")
                                                         : _("The captioner gives no answer"));
  return g_steal_pointer(&caption);
}
