/* What several journeys start with or pass through. */
#pragma once

#include "../core/support.h"
#include "driver.h"

char *list_path(void); /* of the projects */

/* Starts with no projects. Returns the folder of a fresh example. */
char *begin(void);

/* The example, shortened, with @changes on top. */
char *write_preset(const char *folder, const char *changes);

/* Makes an edit of the example in @folder, and returns the folder of its grey sources. The second
 * picture has two, and the third none. */
char *write_pairs(const char *folder);

/* tiny-editor.c: a model that edits, with random weights. Returns its folder. */
char *write_tiny_editor(void);

GraftRun *start_preset(const char *preset);
void await_state(const GraftRun *run, GraftRunState state);
void show_result(void);
