cuda_sources += files(
  'attention.c',
  'checks.c',
  'chunks.c',
  'cudnn-library.c',
  'cudnn-plan.c',
  'cudnn.c',
  'flash.c',
)
