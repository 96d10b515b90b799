"""Graft beside diffusers + peft on the same work. Run it with build-aux/benchmark."""
