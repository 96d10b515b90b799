core_sources += files(
  'caption-prompt.c',
  'captioner.c',
  'captioners.c',
  'inference.c',
  'offer.c',
  'tagger.c',
  'tags.c',
  'vlm.c',
)
