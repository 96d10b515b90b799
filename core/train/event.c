#include "train/event.h"

GraftEvent *
graft_event_copy(const GraftEvent *event)
{
  GraftEvent *copy = g_memdup2(event, sizeof *event);

  /* Messages quote file names, which need not be UTF-8. */
  copy->text = event->text != NULL ? g_utf8_make_valid(event->text, -1) : NULL;
  copy->path = g_strdup(event->path);
  copy->image = event->image != NULL ? graft_image_ref(event->image) : NULL;
  copy->profile = event->profile != NULL ? g_memdup2(event->profile, sizeof *event->profile) : NULL;
  copy->scores = event->scores != NULL ? graft_scores_ref(event->scores) : NULL;
  return copy;
}

void
graft_event_free(GraftEvent *event)
{
  g_free((char *) event->text);
  g_free((char *) event->path);
  g_clear_pointer(&event->image, graft_image_unref);
  g_free(event->profile);
  g_clear_pointer(&event->scores, graft_scores_unref);
  g_free(event);
}

GraftCommand *
graft_command_new_request(void)
{
  GraftCommand command = {GRAFT_COMMAND_REQUEST, NULL,
                          g_ptr_array_new_with_free_func((GDestroyNotify) graft_options_free),
                          g_cancellable_new()};
  return g_memdup2(&command, sizeof command);
}

void
graft_command_free(GraftCommand *command)
{
  g_clear_pointer(&command->requests, g_ptr_array_unref);
  g_clear_object(&command->cancellable);
  g_free(command->prompts);
  g_free(command);
}

void
graft_channel_send(const GraftChannel *channel, GraftEvent event)
{
  if (channel->events != NULL)
    g_async_queue_push(channel->events, graft_event_copy(&event));
}

void
graft_channel_notice(const GraftChannel *channel, const char *format, ...)
{
  va_list arguments;

  va_start(arguments, format);
  g_autofree char *text = g_strdup_vprintf(format, arguments);
  va_end(arguments);
  graft_channel_send(channel, (GraftEvent){GRAFT_EVENT_NOTICE, .text = text});
}

void
graft_channel_send_notices(const GraftChannel *channel, const GPtrArray *texts)
{
  GRAFT_FOR_EACH (const char, text, texts)
    graft_channel_send(channel, (GraftEvent){GRAFT_EVENT_NOTICE, .text = text});
}
