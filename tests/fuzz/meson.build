targets = static_library(
  'fuzz-targets', 'blocks.c', 'curation.c', 'dataset.c', 'fuzz.c', 'import.c', 'parquet.c', 'preset.c', 'tags.c',
  'bench.c', 'scores.c', 'tensors.c', 'tokenizer.c',
  dependencies: core,
)
wrap = '-Wl,--wrap=g_mapped_file_get_contents' # see tensors.c

replay = executable('replay', 'replay.c', dependencies: core, link_with: targets, link_args: wrap)
test('fuzz-seeds', replay, env: test_environment, protocol: 'tap', suite: 'core', timeout: 600)

if get_option('fuzzing')
  executable('fuzzer', 'fuzzer.c', dependencies: core, link_with: targets, link_args: [wrap, '-fsanitize=fuzzer'])
endif
