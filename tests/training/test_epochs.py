"""Saving, sampling and validating by epoch."""

import pytest

from files import lora, metrics
from harness import events, graft, of_kind


def steps_of(stream, kind):
    return sorted({event["step"] for event in of_kind(stream, kind)})


@pytest.fixture
def by_epochs(run):
    """Five batches are an epoch, and a step takes two, so every other epoch ends within a step."""
    images = sorted(run["images"].glob("*.png"))
    for index in range(len(images), 5):
        (run["images"] / f"more-{index}.png").write_bytes(images[0].read_bytes() + bytes(index))
    for extra in images[5:]:
        extra.unlink()
    options = {key: value for key, value in run.items() if not key.endswith(("steps", "every"))}
    return options | {"epochs": 4, "batch_size": 1, "accumulate": 2}


def test_each_interval_follows_the_epochs(by_epochs):
    intervals = {"checkpoint_every_epochs": 1, "sample_every_epochs": 3, "validate_every_epochs": 2}
    stream = events(**by_epochs, sample_prompt="a", sample_steps=1, **intervals)
    assert steps_of(stream, "checkpoint") == [3, 5, 8, 10]
    assert steps_of(stream, "sample") == [0, 8, 10]
    rows = metrics(by_epochs["output"])
    assert [row["step"] for row in rows if row["validation_loss"]] == ["0", "5", "10"]

    graft("train", **by_epochs | {"output": "plain"})
    assert lora("plain") == lora(by_epochs["output"])


def test_a_resumed_run_keeps_its_epochs_until_steps_are_given(by_epochs):
    again = {"output": by_epochs["output"]}
    graft("train", **by_epochs, checkpoint_every_epochs=1, stop_after=2)
    assert steps_of(events("--resume", **again, stop_after=6), "checkpoint") == [3, 5, 6]
    assert steps_of(events("--resume", **again, checkpoint_every=9), "checkpoint") == [9, 10]
