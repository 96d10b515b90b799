/* Turns one call to train into as many ranks as it asks for. */
#include "train/trainer.h"

#include "train/distributed/mpi.h"
#include "train/distributed/threads.h"

/* Only rank 0 has the @channel. The others share nothing of it but cancellation. */
static GraftEvent *
train_rank(GraftProcessGroup *group, const GraftOptions *options, const GraftChannel *channel,
           GError **error)
{
  g_autoptr(GraftOptions) own = graft_options_copy(options);
  GraftChannel mute = {.progress.cancellable = channel->progress.cancellable};

  own->process_rank = group->process_rank;
  return graft_train_rank(own, group, graft_is_main_process(group) ? channel : &mute, error);
}

typedef struct {
  const GraftOptions *options;
  const GraftChannel *channel;
  GraftEvent *last;
  GError **error;
} Call;

static void
train_in_thread(GraftProcessGroup *group, gpointer data)
{
  Call *call = data;
  gboolean is_main = graft_is_main_process(group);
  g_autoptr(GraftEvent) last =
    train_rank(group, call->options, call->channel, is_main ? call->error : NULL);

  if (is_main)
    call->last = g_steal_pointer(&last);
}

GraftEvent *
graft_train(const GraftOptions *options, const GraftChannel *channel, GError **error)
{
  int replicas = graft_device_count_replicas(options);
  Call call = {options, channel, NULL, error};

  if (replicas == 1)
    return graft_train_rank(options, NULL, channel, error);
  return graft_process_group_run_threads(replicas, train_in_thread, &call, error) ? call.last
                                                                                  : NULL;
}

GraftEvent *
graft_train_launched(const GraftOptions *options, const GraftChannel *channel, GError **error)
{
  GraftProcessGroup *group = graft_mpi_init(graft_launch_find(), error);
  g_autoptr(GError) cause = NULL;

  if (group == NULL)
    return NULL;

  /* A launcher ends all ranks as soon as one fails, and rank 0 may still be saving. So the others
   * leave it to rank 0 to fail, unless they could not tell it. */
  GraftEvent *last = train_rank(group, options, channel, &cause);
  if (last == NULL && !graft_is_main_process(group) && !graft_process_group_is_broken(group))
    last = graft_event_copy(&(GraftEvent){.kind = GRAFT_EVENT_FINISHED});
  else if (last == NULL)
    g_propagate_error(error, g_steal_pointer(&cause));
  graft_mpi_finalize(group);
  return last;
}
