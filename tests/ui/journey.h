/* What several journeys start with or pass through. */
#pragma once

#include "../core/support.h"
#include "driver.h"

/* A TEST() whose body runs between begin() and quit(). */
#define JOURNEY(name)               \
  static void journey_##name(void); \
  TEST(name)                        \
  {                                 \
    begin();                        \
    journey_##name();               \
    quit();                         \
  }                                 \
  static void journey_##name(void)

/* Starts with no projects, and with a fresh example at("example"). */
void begin(void);
extern const char *example;

/* Constant texts last until the test ends. at() and put() are test_path() and test_write(). */
const char *format(const char *pattern, ...) G_GNUC_PRINTF(1, 2);
const char *at(const char *name);
const char *put(const char *name, const char *text);
const char *list_path(void); /* of the projects */

/* The example, shortened, with @changes on top. */
const char *write_preset(const char *changes);

/* Makes an edit of the example, and returns the folder of its grey references. The second image has
 * two, and the third none. */
const char *write_pairs(void);

/* A second folder of images, "cats", as kohya lays them out: "3_tabby cat" has two images, the
 * first with a mask, and none with a caption. Returns it. */
const char *write_concept(void);

/* The path of @name in ComfyUI's folder of models, whose parents exist, and an empty file there. */
const char *comfyui_path(const char *name);
const char *install_file(const char *name);

/* The changes to the example with which it learns one image by heart, and the others suffer. */
#define OVERTRAINING                                                                       \
  "steps=48\nwarmup=0\nschedule=constant\nlearning-rate=0.01\nlayers=attention\nrank=16\n" \
  "resolution=32\nbatch-size=1\nhold-out=11\nvalidate-every=4\nsample-every=0\n"           \
  "checkpoint-every=7\nkeep-checkpoints=1"

/* scenes.c: fifteen captioned images. The fourth nearly repeats the third, and the eighth is
 * blurred. */
void write_scenes(const char *folder);

/* tiny-editor.c: a model that edits, with random weights. Returns its folder. */
const char *write_tiny_editor(void);
const char *write_tiny_denoiser(const char *name); /* its denoiser alone, in a file */

/* Each waits until the draft has been checked. */
GraftDraft *visit(const char *step);
GraftDraft *set(const char *key, const char *text);
const char *text_in(const char *name);

/* On the dataset page. A drag goes between shares of the image's width and height. */
guint count_shown(void);
GraftDatasetItem *shown_image(guint position);
void select_images(guint first, guint count);
void filter(const char *key, const char *value);
void drag_on_canvas(double from_x, double from_y, double to_x, double to_y);

GraftRun *start_preset(const char *preset);
void await_state(const GraftRun *run, GraftRunState state);
void show_view(const char *name); /* of a run */
void show_result(void);

void look(const char *name, GtkWidget *widget);

void assert_same_file(const char *a, const char *b);
void assert_same_in_fp16(const char *copy, const char *original); /* of two LoRAs */

/* Runs a command line as a shell would split it, in the C locale, into a folder of its own. */
void assert_command_line_agrees(const char *command, const GraftRun *run);
void assert_preset_agrees(const char *preset, const GraftRun *run);
