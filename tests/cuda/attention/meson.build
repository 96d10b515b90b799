# These need a GPU, real or simulated, so test_attention.py runs them.
executable('test-attention', 'test-attention.c', dependencies: core, link_with: support)
executable('attend', 'attend.c', dependencies: core)
