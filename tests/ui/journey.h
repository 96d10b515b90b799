/* What several journeys start with or pass through. */
#pragma once

#include "../core/support.h"
#include "driver.h"

char *list_path(void); /* of the projects */

/* Starts with no projects. Returns the folder of a fresh example. */
char *begin(void);

/* The example, shortened, with @changes on top. */
char *write_preset(const char *folder, const char *changes);
void begin_with_preset(const char *changes); /* and opens that in the wizard */

/* Makes an edit of the example in @folder, and returns the folder of its grey sources. The second
 * image has two, and the third none. */
char *write_pairs(const char *folder);

/* A second folder of images, "cats", as kohya lays them out: "3_tabby cat" has two images, the
 * first with a mask, and none with a caption. Returns it. */
char *write_concept(const char *folder);

/* The changes to the example with which it learns one image by heart, and the others suffer. */
#define OVERTRAINING                                                                       \
  "steps=48\nwarmup=0\nschedule=constant\nlearning-rate=0.01\nlayers=attention\nrank=16\n" \
  "resolution=32\nbatch-size=1\nhold-out=11\nvalidate-every=4\nsample-every=0\n"           \
  "checkpoint-every=7\nkeep-checkpoints=1"

/* tiny-editor.c: a model that edits, with random weights. Returns its folder. */
char *write_tiny_editor(void);
char *write_tiny_denoiser(const char *name); /* its denoiser alone, in a file */

GraftRun *start_preset(const char *preset);
void await_state(const GraftRun *run, GraftRunState state);
void show_view(const char *name); /* of a run */
void show_result(void);

void look(const char *name, GtkWidget *widget);

void assert_same_file(const char *a, const char *b);

/* Runs a command line as a shell would split it, in the C locale, into a folder of its own. */
void assert_command_line_agrees(const char *command, const GraftRun *run);
void assert_preset_agrees(const char *preset, const GraftRun *run);
