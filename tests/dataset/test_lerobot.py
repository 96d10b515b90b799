"""LeRobot datasets against pyarrow and FFmpeg. The lerobot package wrote the fixtures."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from files import edit_json
from harness import ROOT, full, graft, refusal, report
from videos import decode, ffmpeg, window

FIXTURES = ROOT / "tests" / "fixtures"
TOP, WRIST = "observation.images.top", "observation.images.right_wrist"
FIRST_TABLE = "data/chunk-000/episode_000000.parquet"


@pytest.fixture
def arm(tmp_path):
    return shutil.copytree(FIXTURES / "lerobot-v2.1", tmp_path / "arm")


def episodes(folder, column):
    table = pa.concat_tables(map(pq.read_table, sorted(folder.glob("data/*/*.parquet"))))
    values, index = np.float32(table[column].to_pylist()), table["episode_index"].to_numpy()
    return [values[index == episode] for episode in np.unique(index)]


def offsets(folder):
    pairs = zip(episodes(folder, "observation.state"), episodes(folder, "action"), strict=True)
    return np.concatenate([a[i : i + 24] - s[i] for s, a in pairs for i in range(len(a) - 24)])


def normalised(values, among):
    low, high = np.quantile(among, [0.01, 0.99], axis=0)
    return np.clip(2 * (values - low) / (high - low) - 1, -1, 1)


def trimmed(frame, width, height):
    """The middle 95%, squeezed into a view."""
    wide, high = round(width / 0.95), round(height / 0.95)
    left, top = (wide - width) // 2, (high - height) // 2
    scaled = np.asarray(Image.fromarray(frame).resize((wide, high), Image.Resampling.LANCZOS))
    return scaled[top : top + height, left : left + width]


def assert_statistics(reported, values):
    low, high = np.quantile(values, [0.01, 0.99], axis=0)
    extremes = {"min": values.min(0), "max": values.max(0), "q01": low, "q99": high}
    for key, wanted in (extremes | {"mean": values.mean(0), "std": values.std(0)}).items():
        assert [dimension[key] for dimension in reported] == pytest.approx(wanted, abs=1e-5)


def edit_column(path, name, change):
    table = pq.read_table(path)
    column = pa.array(change(table[name].to_pylist()))
    pq.write_table(table.set_column(table.column_names.index(name), name, column), path)


@pytest.mark.parametrize("version", ["v2.1", "v3"])
def test_episodes_tasks_and_statistics(version):
    folder = FIXTURES / f"lerobot-{version}"
    found = report("dataset", images=folder)
    robot, items = found["robot"], found["images"]
    assert found["skipped"] == [] and (robot["episodes"], robot["steps"]) == (3, 140)
    assert [camera["name"] for camera in robot["cameras"]] == [TOP, WRIST]
    windows = [(*list(item["episode"].values())[:3], item["frames"]) for item in items]
    assert windows == [(0, 0, 52, 17), (1, 0, 28, 9), (2, 0, 30, 9), (2, 30, 30, 9)]
    assert items[3]["caption"].startswith("A multi-view video shows that a robot put it down. The")
    assert [dimension["name"] for dimension in robot["action"]] == ["shoulder", "elbow", "gripper"]
    assert_statistics(robot["state"], np.concatenate(episodes(folder, "observation.state")))
    assert_statistics(robot["action"], offsets(folder))


@pytest.mark.parametrize(
    ("version", "item", "episode", "first"),
    [("v2.1", 0, 0, 0), ("v3", 3, 2, 30), full("v3", 0, 0, 0)],
)
def test_a_window_is_what_pyarrow_and_ffmpeg_read(version, item, episode, first):
    folder = FIXTURES / f"lerobot-{version}"
    ours = window(folder, item, batch=5, augment="off", cameras="top, right_wrist, top")
    start, steps = first + ours["start"], len(ours["actions"])
    states, actions = episodes(folder, "observation.state"), episodes(folder, "action")
    anchors = states[episode][start : start + steps : 24]
    recorded = actions[episode][start:][:steps]
    relative = normalised(recorded - anchors.repeat(24, 0), offsets(folder))

    assert np.array_equal(ours["recorded"], recorded)
    scaled = normalised(anchors, np.concatenate(states))
    assert ours["states"][:, :3] == pytest.approx(scaled, abs=1e-5)
    assert ours["actions"][:, :3] == pytest.approx(relative, abs=1e-5)
    assert not ours["states"][:, 3:].any() and not ours["actions"][:, 3:].any()
    unclipped = np.abs(relative) < 1
    assert ours["restored"][unclipped] == pytest.approx(recorded[unclipped], abs=1e-5)

    start += sum(map(len, states[:episode]))
    for camera, top, left in (TOP, 0, 0), (WRIST, 32, 0), (TOP, 0, 48):
        video = np.concatenate([*map(decode, sorted(folder.glob(f"**/{camera}/**/*.mp4")))])
        views = np.stack([trimmed(frame, 48, 32) for frame in video[start : start + steps + 1 : 3]])
        assert np.abs(ours["pixels"][:, top : top + 32, left : left + 48] - views).mean() < 0.5
    assert not ours["pixels"][:, 32:, 48:].any()


def test_cameras_whose_images_are_in_the_table():
    folder = FIXTURES / "lerobot-v3-pictures"
    ours = window(folder)
    assert ours["pixels"].shape == (9, 64, 96, 3)
    steps = ours["start"] + 3 * np.arange(9)
    assert ours["pixels"][:, -1, -1, 2] == pytest.approx(4 * steps, abs=0.5)


def test_augmentation_is_seeded_and_leaves_the_actions_alone(arm):
    plain = window(arm, batch=1, augment="off", cameras="top")
    varied, again = (window(arm, batch=1, cameras="top") for _ in range(2))
    assert np.array_equal(varied["pixels"], again["pixels"])
    assert np.array_equal(varied["actions"], plain["actions"])
    assert 1 < np.abs(varied["pixels"] - plain["pixels"]).mean() < 60


@pytest.mark.full
def test_whole_episodes_are_held_out_and_version_2_0_reads_alike(arm):
    edit_json(arm / "meta/info.json", codebase_version="v2.0")
    (arm / "meta/episodes_stats.jsonl").unlink()
    held = set()
    for seed in range(6):
        items = report("dataset", images=arm, hold_out=1, seed=seed, cameras="top")["images"]
        held.add(tuple(item["episode"]["index"] for item in items if item["held_out"]))
    assert (2, 2) in held and held <= {(0,), (1,), (2, 2)}


def test_columns_and_ranges_choose_what_is_relative(arm):
    def relative(**options):
        robot = report("dataset", images=arm, cameras="top", **options)["robot"]
        return [(dimension["part"], dimension["relative"]) for dimension in robot["action"]]

    ranges = {"state_columns": "state[:2]", "action_columns": "action[0:2], action[2]"}
    assert relative(**ranges) == [("action[0:2]", True)] * 2 + [("action[2:3]", False)]
    for path in arm.glob("data/*/*.parquet"):
        edit_column(path, "action", lambda rows: np.gradient(np.array(rows), axis=0).tolist())
    assert relative() == [("action", False)] * 3
    groups = {"arm": {"start": 0, "end": 2}, "hand": {"start": 2, "end": 3}}
    (arm / "meta/modality.json").write_text(json.dumps({"state": groups, "action": groups}))
    assert relative(relative_actions="on") == [("arm", True)] * 2 + [("hand", True)]


def test_wrong_choices_name_the_right_ones(arm):
    assert f"{WRIST}, {TOP}" in refusal("dataset", images=arm, cameras="front")
    assert "observation.state, action" in refusal("dataset", images=arm, state_columns="joints")
    assert "gap" in refusal("dataset", images=arm, cameras="top, , right_wrist")
    assert "3 values" in refusal("dataset", images=arm, action_columns="action[1:9]")
    assert "the 32 values" in refusal("dataset", images=arm, action_columns="action," * 11)
    assert "at most 33" in refusal("dataset", images=arm, frames=41)
    assert "robot’s dataset" in refusal("plan", images=arm, model="practice")
    edit_json(arm / "meta/info.json", data_path="../{episode_index}.parquet")
    assert "info.json” has no usable “data_path”" in refusal("dataset", images=arm)
    edit_json(arm / "meta/info.json", codebase_version="v1.6")
    assert "“v1.6”" in refusal("dataset", images=arm)


def shorten(path):
    ffmpeg("-i", path, "-frames:v", 30, "-c", "copy", "short.mp4")
    shutil.move("short.mp4", path)


def cut(path):
    path.write_bytes(path.read_bytes()[:-400])


FIRST_VIDEO = f"videos/chunk-000/{TOP}/episode_000000.mp4"


def column_of(name, change):
    return FIRST_TABLE, lambda path: edit_column(path, name, change)


def drop_rows(path):
    pq.write_table(pq.read_table(path).slice(2), path)


DAMAGE = {
    "table cut short": (FIRST_TABLE, cut, "cut short"),
    "video cut short": (FIRST_VIDEO, cut, "cut short"),
    "no number": (
        *column_of("action", lambda rows: [[0, np.nan, 0], *rows[1:]]),
        "step 0 of episode 0, “action” is not a finite",
    ),
    "narrow": (*column_of("action", lambda rows: [x[:2] for x in rows]), "has 2 values and not 3"),
    "rows missing": (FIRST_TABLE, drop_rows, "50 steps of episode 0, where the metadata says 52"),
    "unknown task": (*column_of("task_index", lambda rows: [9] * len(rows)), "task 9"),
    "video too short": (FIRST_VIDEO, shorten, "but episode 0 goes on to 1.70 s"),
    "video missing": (FIRST_VIDEO, lambda path: path.unlink(), "No such file"),
}


@pytest.mark.parametrize("kind", [*list(DAMAGE)[:3], *map(full, list(DAMAGE)[3:])])
def test_a_damaged_episode_is_named_and_the_rest_count(arm, kind):
    name, damage, words = DAMAGE[kind]
    damage(arm / name)
    found = report("dataset", images=arm, cameras="top")
    assert [file["path"] for file in found["skipped"]] == [str(arm / name)]
    assert words in found["skipped"][0]["reason"]
    assert {item["episode"]["index"] for item in found["images"]} == {1, 2}


def test_damaged_metadata_and_a_missing_ffmpeg_are_named(arm, tmp_path, monkeypatch):
    newer = shutil.copytree(FIXTURES / "lerobot-v3", tmp_path / "newer")
    cut(newer / "meta/episodes/chunk-000/file-000.parquet")
    assert "chunk-000/file-000.parquet” cannot be read" in refusal("dataset", images=newer)
    with open(arm / "meta/episodes.jsonl", "a") as file:
        file.write('{"episode_index": 3, "len')
    assert "Line 4 of" in refusal("dataset", images=arm)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "Install the package “ffmpeg”" in refusal("dataset", images=FIXTURES / "lerobot-v3")
    assert "Episodes: 1" in graft("dataset", images=FIXTURES / "lerobot-v3-pictures").stdout
