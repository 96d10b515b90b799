/* DreamZero (NVIDIA, 2026): Wan's image-to-video model, made causal from chunk to chunk, with a
 * robot's actions and states among its tokens. */
#pragma once

#include "models/native-checkpoint.h"
#include "models/policy.h"
#include "models/wan/transformer.h"

typedef struct {
  GraftWanTransformer parent;
  const GraftModel *model; /* which has the sizes of its chunks */
  int hidden_width;        /* of the state's encoder and the actions' decoder */
} GraftDreamZero;

/* transformer.c */
extern const GraftNetworkClass graft_dreamzero_class;
GraftJointPrediction graft_dreamzero_predict(GraftScope scope, const GraftDenoiserInputs *in);

/* file.c */
extern const GraftKeyMap graft_dreamzero_key_map;
extern const GraftNativeCheckpoint graft_dreamzero_native_checkpoint;

json_t *graft_dreamzero_describe_adapter(const GraftModel *model, const GraftLora *lora,
                                         const char *base);

/* server.c */
json_t *graft_dreamzero_describe(const GraftModel *model, const GraftLora *lora,
                                 const GraftRobot *robot, const char *base);
