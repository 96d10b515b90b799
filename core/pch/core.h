/* Precompiled, which shortens the build. Files still include what they use: clang-tidy checks them
 * without this. */
#include <gio/gio.h>
#include <jansson.h>
