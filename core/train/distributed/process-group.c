#include "train/distributed/process-group.h"

typedef enum { GO_ON, STOP, FAIL } Vote;

typedef struct {
  int code;
  char message[2048];
} RankError;

gboolean
graft_process_group_gather(GraftProcessGroup *group, const void *mine, void *all, gsize size,
                           GError **error)
{
  if (group != NULL)
    return group->gather(group, mine, all, size, error);
  memcpy(all, mine, size);
  return TRUE;
}

static void
gather_error(GraftProcessGroup *group, int rank, const GError *mine)
{
  g_autofree RankError *all = g_new(RankError, group->size);
  RankError own = {GRAFT_ERROR_FAILED, .message = ""};

  if (mine != NULL && mine->domain == GRAFT_ERROR)
    own.code = mine->code;
  if (mine != NULL)
    g_strlcpy(own.message, mine->message, sizeof own.message);
  if (group->gather(group, &own, all, sizeof own, &group->failure))
    g_set_error(&group->failure, GRAFT_ERROR, all[rank].code, _("Rank %d: %s"), rank,
                all[rank].message);
}

/* The first rank that has failed decides the outcome; else any that stops. */
static void
hold_vote(GraftProcessGroup *group, Vote vote, const GError *cause)
{
  if (group->failure != NULL)
    return;

  g_autofree Vote *votes = g_new(Vote, group->size);
  int worst = 0;

  if (cause != NULL && !graft_error_is_cancelled(cause))
    vote = FAIL;
  if (!group->gather(group, &vote, votes, sizeof vote, &group->failure))
    return;
  for (int rank = 1; rank < group->size; rank++)
    worst = votes[rank] > votes[worst] ? rank : worst;
  if (votes[worst] == FAIL)
    gather_error(group, worst, cause);
  else if (votes[worst] == STOP)
    g_set_error(&group->failure, G_IO_ERROR, G_IO_ERROR_CANCELLED, "Rank %d has stopped", worst);
}

gboolean
graft_process_group_agree(GraftProcessGroup *group, GError **error)
{
  if (group == NULL)
    return TRUE;
  hold_vote(group, GO_ON, NULL);
  if (group->failure != NULL)
    g_propagate_error(error, g_error_copy(group->failure));
  return group->failure == NULL;
}

void
graft_process_group_leave(GraftProcessGroup *group, const GError *cause)
{
  if (group != NULL)
    hold_vote(group, STOP, cause);
}

gboolean
graft_process_group_break(GraftProcessGroup *group, GError *cause, GError **error)
{
  if (group != NULL) {
    if (group->failure == NULL)
      group->failure = g_error_copy(cause);
    g_cancellable_cancel(group->broken); /* first, so that whoever is told finds it so */
    if (group->abandon != NULL)
      group->abandon(group, cause->message);
  }
  return graft_propagate(error, cause);
}

gboolean
graft_process_group_is_broken(const GraftProcessGroup *group)
{
  return group != NULL && g_cancellable_is_cancelled(group->broken);
}
