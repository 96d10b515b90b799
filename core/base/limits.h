/* Limits that datasets and models must agree on. */
#pragma once

/* Images that an edit may start from. */
#define GRAFT_MAX_REFERENCES 8

#define GRAFT_MIN_RESOLUTION 16
#define GRAFT_MAX_RESOLUTION 4096
#define GRAFT_MAX_RESOLUTIONS 8 /* that an image is trained at */
#define GRAFT_MAX_REPEATS 10000
#define GRAFT_MAX_CONCEPTS 1000
#define GRAFT_MAX_FRAMES 1025

/* What a model takes beyond stills. All is zero for a model of images. */
typedef struct {
  int step;    /* clips have step·n + 1 frames */
  int frames;  /* what --frames and… */
  double rate; /* …--frame-rate become on auto */

  /* If not 0, a clip is its first frame and then whole chunks of so many, up to @frames in all. */
  int chunk_frames;

  /* Only robot code reads these. */
  int chunk_actions;               /* a multiple of @chunk_frames */
  int state_width, action_width;   /* which narrower ones are padded to */
  int canvas_width, canvas_height; /* that the cameras' views share */
} GraftVideoSpec;
