/* What a job tells its owner, and what the owner may ask of it. The window and the command line
 * consume the same events. An event never changes once it is sent. */
#pragma once

#include "runs/metrics.h"
#include "runs/scores.h"
#include "train/setup/forecast.h"

typedef enum {
  GRAFT_EVENT_PROGRESS, /* phase, done, total, text (or NULL) */
  GRAFT_EVENT_NOTICE,   /* text, is_of_overtraining */
  GRAFT_EVENT_STARTED,  /* step, total steps, forecast, images, held_out, text: the model's title */
  GRAFT_EVENT_STEP,     /* step, total steps, metric */
  GRAFT_EVENT_VALIDATION,     /* step, metric */
  GRAFT_EVENT_LATENT_PREVIEW, /* step, index, text: the prompt, image: a half-denoised sample */
  GRAFT_EVENT_SAMPLE,         /* the same, finished, and path */
  GRAFT_EVENT_CHECKPOINT,     /* step, path */
  GRAFT_EVENT_BEST,           /* step, path, metric, held_out: the lowest validation loss so far */
  GRAFT_EVENT_IMAGE_LOSSES,   /* step, path: the manifest, with each image's loss */
  GRAFT_EVENT_MOVED,          /* step, path: where the run folder is from now on */

  GRAFT_EVENT_SCORED,      /* step, scores: those of all samples so far */
  GRAFT_EVENT_RECOMMENDED, /* step and path of a LoRA, or 0 and NULL, text: why */

  GRAFT_EVENT_PROFILE, /* profile */

  /* Of a request: its index in its command, and its output as the path. */
  GRAFT_EVENT_CELL_PREVIEW,  /* image */
  GRAFT_EVENT_CELL,          /* image, or else text: why there is none */
  GRAFT_EVENT_CELL_DECLINED, /* the run has no plans for it */

  GRAFT_EVENT_CAPTIONED, /* path: an image, text: the caption that it now has */
  GRAFT_EVENT_MASKED,    /* path: an image, text: its new mask's file */
  GRAFT_EVENT_FLAGGED,   /* path: an image, index: one GraftFlag, text: why */
  GRAFT_EVENT_KEPT,      /* path: an image that has a caption or a mask already */
  GRAFT_EVENT_SKIPPED,   /* path: a file that is passed over, text: why */

  /* Exactly one of these ends every job. */
  GRAFT_EVENT_FINISHED, /* step, path: the result, text: the task's exported folder, or NULL */
  GRAFT_EVENT_STOPPED,  /* the same so far; without a path if nothing was saved */
  GRAFT_EVENT_FAILED,   /* text, bad_input */
} GraftEventKind;

typedef struct {
  GraftEventKind kind;
  GraftPhase phase;
  gint64 done, total;
  int step, index;
  int images, held_out; /* that are trained on, and that are only measured */
  const char *text, *path;
  GraftImage *image;
  GraftProfile *profile;
  GraftScores *scores;
  GraftMetric metric;
  GraftForecast forecast;
  gboolean bad_input, is_of_overtraining;
} GraftEvent;

GraftEvent *graft_event_copy(const GraftEvent *event);
void graft_event_free(GraftEvent *event);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftEvent, graft_event_free)

static inline gboolean
graft_event_is_last(const GraftEvent *event)
{
  return event->kind >= GRAFT_EVENT_FINISHED;
}

static inline gboolean
graft_event_is_of_cell(const GraftEvent *event)
{
  return event->kind >= GRAFT_EVENT_CELL_PREVIEW && event->kind <= GRAFT_EVENT_CELL_DECLINED;
}

typedef enum {
  GRAFT_COMMAND_SAVE,
  GRAFT_COMMAND_SAMPLE,
  GRAFT_COMMAND_SET_PROMPTS,
  GRAFT_COMMAND_REQUEST,
} GraftCommandKind;

/* Carried out between steps. */
typedef struct {
  GraftCommandKind kind;
  char *prompts;             /* one a line */
  GPtrArray *requests;       /* GraftOptions; see requests.h */
  GCancellable *cancellable; /* withdraws those */
} GraftCommand;

GraftCommand *graft_command_new_request(void); /* with none yet */
void graft_command_free(GraftCommand *command);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftCommand, graft_command_free)

/* How a job's worker talks to its owner. */
typedef struct {
  GraftProgress progress;         /* cancelling it stops the work */
  GAsyncQueue *events, *commands; /* NULL except on the main process */
  gboolean wants_previews;
} GraftChannel;

/* Sends a copy of @event. */
void graft_channel_send(const GraftChannel *channel, GraftEvent event);
void graft_channel_notice(const GraftChannel *channel, const char *format, ...) G_GNUC_PRINTF(2, 3);
void graft_channel_send_notices(const GraftChannel *channel, const GPtrArray *texts);
