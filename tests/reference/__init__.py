"""The outside reference: diffusers, transformers and peft. The tests and the benchmark share it."""
