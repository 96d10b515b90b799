core_sources += files(
  'offer.c',
)
