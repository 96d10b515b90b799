core_sources += files(
  'added-tokens.c',
  'bpe.c',
  'byte-tokenizer.c',
  'clip-tokenizer.c',
  'normalizer.c',
  'tidy.c',
  'unicode.c',
  'unigram.c',
  'vocabulary.c',
)
