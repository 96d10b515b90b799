/* A row that edits one option of a draft, made from the option table. */
#pragma once

#include "setup/draft.h"
#include "widgets.h"

#define GRAFT_TYPE_OPTION_ROW (graft_option_row_get_type())
G_DECLARE_FINAL_TYPE(GraftOptionRow, graft_option_row, GRAFT, OPTION_ROW, GtkListBoxRow)

/* Its control has the option's key as its widget name. */
GtkWidget *graft_option_row_new(GraftDraft *draft, const GraftOption *option);
const GraftOption *graft_option_row_option(GraftOptionRow *row);

/* A list with the rows of these keys, which end with NULL. */
GtkWidget *graft_option_list(GraftDraft *draft, ...) G_GNUC_NULL_TERMINATED;

/* A list with a group's ordinary rows, or with its advanced ones. */
GtkWidget *graft_option_group_list(GraftDraft *draft, GraftOptionGroup group, gboolean advanced);

/* concept-editor.c: a button, named "concept", that opens the list of concepts. */
GtkWidget *graft_concept_button_new(GraftDraft *draft);

/* option-editor.c: every option, searchable. With @key, the search starts on that option. */
void graft_option_editor_show(GtkWidget *parent, GraftDraft *draft, const char *key);
