/* Limits that datasets and models must agree on. */
#pragma once

/* Pictures that an edit may start from. */
#define GRAFT_MAX_REFERENCES 8

#define GRAFT_MIN_RESOLUTION 16
#define GRAFT_MAX_RESOLUTION 4096
#define GRAFT_MAX_RESOLUTIONS 8 /* that a picture is trained at */
#define GRAFT_MAX_REPEATS 10000
#define GRAFT_MAX_CONCEPTS 1000
