#include "train/distributed/process-group.h"

typedef enum { GO_ON, STOP, FAIL } Vote;

typedef struct {
  int code;
  char message[2048];
} Complaint;

gboolean
graft_crew_gather(GraftCrew *crew, const void *mine, void *all, gsize size, GError **error)
{
  if (crew != NULL)
    return crew->gather(crew, mine, all, size, error);
  memcpy(all, mine, size);
  return TRUE;
}

static void
hear_complaint(GraftCrew *crew, int rank, const GError *mine)
{
  g_autofree Complaint *all = g_new(Complaint, crew->size);
  Complaint complaint = {GRAFT_ERROR_FAILED, .message = ""};

  if (mine != NULL && mine->domain == GRAFT_ERROR)
    complaint.code = mine->code;
  if (mine != NULL)
    g_strlcpy(complaint.message, mine->message, sizeof complaint.message);
  if (crew->gather(crew, &complaint, all, sizeof complaint, &crew->verdict))
    g_set_error(&crew->verdict, GRAFT_ERROR, all[rank].code, _("Rank %d: %s"), rank,
                all[rank].message);
}

/* The first rank that has failed decides the verdict; else any that stops. */
static void
hold_vote(GraftCrew *crew, Vote vote, const GError *cause)
{
  if (crew->verdict != NULL)
    return;

  g_autofree Vote *votes = g_new(Vote, crew->size);
  int worst = 0;

  if (cause != NULL && !graft_error_is_cancelled(cause))
    vote = FAIL;
  if (!crew->gather(crew, &vote, votes, sizeof vote, &crew->verdict))
    return;
  for (int rank = 1; rank < crew->size; rank++)
    worst = votes[rank] > votes[worst] ? rank : worst;
  if (votes[worst] == FAIL)
    hear_complaint(crew, worst, cause);
  else if (votes[worst] == STOP)
    g_set_error(&crew->verdict, G_IO_ERROR, G_IO_ERROR_CANCELLED, "Rank %d has stopped", worst);
}

gboolean
graft_crew_agree(GraftCrew *crew, GError **error)
{
  if (crew == NULL)
    return TRUE;
  hold_vote(crew, GO_ON, NULL);
  if (crew->verdict != NULL)
    g_propagate_error(error, g_error_copy(crew->verdict));
  return crew->verdict == NULL;
}

void
graft_crew_leave(GraftCrew *crew, const GError *cause)
{
  if (crew != NULL)
    hold_vote(crew, STOP, cause);
}

void
graft_crew_break(GraftCrew *crew, const GError *cause)
{
  if (crew == NULL)
    return;
  if (crew->verdict == NULL)
    crew->verdict = g_error_copy(cause);
  g_cancellable_cancel(crew->broken); /* first, so that whoever is told finds it so */
  if (crew->abandon != NULL)
    crew->abandon(crew, cause->message);
}

gboolean
graft_crew_is_broken(const GraftCrew *crew)
{
  return crew != NULL && g_cancellable_is_cancelled(crew->broken);
}
