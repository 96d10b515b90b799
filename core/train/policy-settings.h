/* What DreamZero's server must know of a robot to treat its cameras, states and actions as training
 * did. The keys in both files are the dataset's names, made simple enough for that server. */
#pragma once

#include "dataset/robot.h"
#include "io/json.h"

/* experiment_cfg/metadata.json: the statistics that were normalised with. */
json_t *graft_policy_statistics(const GraftRobot *robot);

/* experiment_cfg/conf.yaml: what is done to an observation, in order, for the checkpoint @base. */
json_t *graft_policy_transforms(const GraftRobot *robot, const char *base);
