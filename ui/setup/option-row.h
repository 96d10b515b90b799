/* A row that edits one option of a draft, made from the option table. */
#pragma once

#include "view.h"

#define GRAFT_TYPE_OPTION_ROW (graft_option_row_get_type())
G_DECLARE_FINAL_TYPE(GraftOptionRow, graft_option_row, GRAFT, OPTION_ROW, GtkListBoxRow)

/* Its control has the option's key as its widget name. */
GtkWidget *graft_option_row_new(GraftDraft *draft, const GraftOption *option);
const GraftOption *graft_option_row_option(GraftOptionRow *row);

/* The option's value, for reading only. */
char *graft_option_display(const GraftOptions *options, const GraftOption *option);

/* layer-menu.c: a menu of the usual target layers. It shows @entry only for any other. */
GtkWidget *graft_layer_menu_new(GraftDraft *draft, GtkWidget *entry);

/* option-list.c: a view with the rows of some options. Its property "keys" has their keys, with
 * spaces between. "rank*" stands for all ordinary options in the group of "rank", and ":rank"
 * starts a section with the title of that group. */
void graft_option_list_set_keys(GtkWidget *list, const char *keys);

/* concept-editor.c: makes @button, which it returns, open the list of concepts. */
GtkWidget *graft_concept_button_bind(GtkWidget *button, GraftDraft *draft);

/* option-editor.c: every option, searchable. With @key, the search starts on that option. */
void graft_option_editor_show(GtkWidget *parent, GraftDraft *draft, const char *key);
