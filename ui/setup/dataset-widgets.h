/* The parts of the images step. */
#pragma once

#include "setup/steps.h"

/* caption-pane.c: the selected image, its warnings and its caption. */
GtkWidget *graft_caption_pane_new(GraftDatasetStore *dataset, GtkSingleSelection *selection);

/* caption-tools.c: a bar with the actions "captions.*", which work on the images in @shown.
 * Clicking a tag puts it in @search. */
GtkWidget *graft_caption_tools_new(GraftDatasetStore *dataset, GtkFilterListModel *shown,
                                   GtkEditable *search);

/* encoding-bar.c: shows itself where captions are not UTF-8, and asks what they are. */
GtkWidget *graft_encoding_bar_new(GraftDraft *draft);

/* folder-button.c: a button for the folder option @key, and the page that asks for an edit's two.
 */
GtkWidget *graft_folder_button_new(GraftDraft *draft, const char *key, const char *tooltip);
GtkWidget *graft_pair_of_folders_new(GraftDraft *draft);

/* dataset-page.c */
GtkWidget *graft_robot_page_new(GraftDraft *draft);
