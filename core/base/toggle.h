/* A switch that may be left for Graft to decide. */
#pragma once

typedef enum { GRAFT_TOGGLE_AUTO, GRAFT_TOGGLE_ON, GRAFT_TOGGLE_OFF } GraftToggle;

static inline int
graft_toggle_or(GraftToggle toggle, int otherwise)
{
  return toggle == GRAFT_TOGGLE_AUTO ? otherwise : toggle == GRAFT_TOGGLE_ON;
}
