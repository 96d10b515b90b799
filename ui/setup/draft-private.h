/* What the draft's files share. */
#pragma once

#include "setup/draft.h"

/* draft-advice.c: fills in what is not edited, and tells whether that changed anything. */
gboolean graft_draft_follow_advice(GraftDraft *draft);
void graft_draft_forget(GraftDraft *draft, const char *const *keys);

/* draft-problems.c */
const char *graft_draft_find_model_problem(const GraftDraft *draft);
