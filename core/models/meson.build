core_sources += files(
  'benchmark-cases.c',
  'catalogue.c',
  'experts.c',
  'family.c',
  'loader.c',
  'model.c',
  'native-checkpoint.c',
  'other-expert.c',
  'outline.c',
  'policy.c',
  'releases.c',
  'scripts.c',
  'shared-encoders.c',
  'single-file.c',
  'target-layers.c',
  'variant.c',
)

# One line for each family's folder. The window recommends the first that suits.
families = []
foreach folder : [
  'flux2',
  'z-image',
  'krea2',
  'flux3',
  'anima',
  'moss',
  'qwen-image-21',
  'qwen-image',
  'flux1',
  'chroma',
  'sdxl',
  'sd',
  'wan',
  'dreamzero',
]
  subdir(folder)
endforeach

configure_file(output: 'families.h', configuration: {'GRAFT_FAMILIES(X)': 'X(@0@)'.format(') X('.join(families))})
