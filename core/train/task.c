#include "train/task.h"

static const GraftTask *const tasks[] = {&graft_generation_task, &graft_robot_task};

const GraftTask *
graft_task_of(const GraftModel *model)
{
  for (gsize i = 0; i < G_N_ELEMENTS(tasks); i++)
    if (g_strcmp0(tasks[i]->name, model->family->task) == 0)
      return tasks[i];
  g_assert_not_reached();
}
