#include "models/family.h"

#include "models/families.h"

#define DECLARE(name) extern const GraftFamily graft_family_##name;
#define LIST(name) &graft_family_##name,

GRAFT_FAMILIES(DECLARE)

const GraftFamily *const graft_families[] = {GRAFT_FAMILIES(LIST) NULL};
