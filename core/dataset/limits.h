/* Limits that datasets and models must agree on. */
#pragma once

/* Pictures that an edit may start from. */
#define GRAFT_MAX_REFERENCES 8
