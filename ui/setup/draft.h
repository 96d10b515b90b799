/* The options of a run that is being set up, and all that is known about them so far. Every page of
 * the wizard shows this one object, so going back loses nothing. It emits "changed". */
#pragma once

#include "job/queue.h"
#include "setup/album.h"

#define GRAFT_TYPE_DRAFT (graft_draft_get_type())
G_DECLARE_FINAL_TYPE(GraftDraft, graft_draft, GRAFT, DRAFT, GObject)

/* Others may read these, and write only unsaved. */
struct _GraftDraft {
  GObject parent;
  GraftQueue *queue;
  GraftOptions *options;
  const char *goal;    /* whose advice fills in what is not edited; NULL for a loaded preset */
  GHashTable *edited;  /* keys */
  GHashTable *refused; /* key → why what was typed cannot be used */
  gboolean unsaved;    /* typed into since it was loaded; whoever saves it clears this */
  GraftAlbum *album;

  /* From the last check, which runs in the background after each change. */
  GraftOptions *resolved; /* NULL if it failed */
  GraftForecast forecast;
  const char *model_title, *family;
  const char *card; /* NULL for the processor */
  gboolean model_on_disk;
  GHashTable *problems; /* key → message */

  guint check_timeout;
  GCancellable *checking;
};

/* @options may be NULL, for a new project. */
GraftDraft *graft_draft_new(GraftQueue *queue, const GraftOptions *options);

/* As if typed. Text that the option refuses becomes its problem. */
void graft_draft_set(GraftDraft *draft, const char *key, const char *text);
void graft_draft_set_goal(GraftDraft *draft, const char *goal);

/* Checks again, when something outside has changed. */
void graft_draft_recheck(GraftDraft *draft);
gboolean graft_draft_is_settled(const GraftDraft *draft);

/* What stands in the way of starting, or NULL. */
const char *graft_draft_problem(const GraftDraft *draft, const char *key);
const GraftOption *graft_draft_first_problem(const GraftDraft *draft);
