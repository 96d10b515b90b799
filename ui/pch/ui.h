/* Precompiled, like core/pch/core.h. */
#include <adwaita.h>
#include <jansson.h>
