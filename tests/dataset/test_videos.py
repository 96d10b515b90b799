"""Videos as cameras and phones save them, and the clips that training cuts from them."""

import numpy as np
import pytest

from files import write
from harness import full, graft, refusal, report
from videos import HEIGHT, WIDTH, decode, encode, ffmpeg, frames, numbered, numbers, probe, window

CODECS = {
    "h264.mp4": ["-c:v", "libx264", "-g", 50, "-bf", 3],
    "av1.mp4": ["-c:v", "libsvtav1", "-g", 40, "-preset", 12],
    "vp9.webm": ["-c:v", "libvpx-vp9", "-g", 60, "-deadline", "realtime", "-cpu-used", 8],
    "open-groups.mov": ["-c:v", "libx265", "-x265-params", "keyint=30:open-gop=1:log-level=0"],
    "camcorder.mts": ["-c:v", "libx264", "-g", 45, "-f", "mpegts"],
    "late-start.mkv": ["-c:v", "libx264", "-g", 45, "-output_ts_offset", 7],
    "old.avi": ["-c:v", "mjpeg", "-pix_fmt", "yuvj420p"],
}
COLOURS = np.uint8([[200, 40, 30], [30, 180, 60], [20, 20, 20], [235, 235, 235]])
PATCHES = np.broadcast_to(COLOURS.repeat(WIDTH // 4, 0), (2, HEIGHT, WIDTH, 3))


def patches(path):
    return frames(path, [0])[0, HEIGHT // 2, WIDTH // 8 :: WIDTH // 4].astype(int)


def shown(folder, **options):
    """At this resolution, the bucket is the whole frame."""
    pixels = window(folder, resolution=80, crop="center", **options)["pixels"]
    assert pixels.shape[1:] == (HEIGHT, WIDTH, 3)
    return numbers(pixels)


@pytest.mark.parametrize("name", [*list(CODECS)[:3], *map(full, list(CODECS)[3:])])
def test_frames_are_exact_anywhere_in_a_file(tmp_path, name):
    path = encode(tmp_path / name, numbered(400), *CODECS[name], rate="30000/1001")
    whole = decode(path)
    assert numbers(whole) == list(range(400))
    for wanted in [0, 1, 1, 7], [238, 239, 240, 241, 300], [399]:
        assert np.array_equal(frames(path, wanted), whole[wanted])


@pytest.mark.full
def test_hundreds_of_frames_come_at_once_from_the_end_of_an_hour(tmp_path):
    path = encode(tmp_path / "hour.mp4", numbered(3600), rate=1)
    assert numbers(frames(path, range(3000, 3600))) == list(range(3000, 3600))


@pytest.mark.full
def test_what_an_edit_list_hides_is_left_out(tmp_path):
    whole = encode(tmp_path / "whole.mp4", numbered(90), "-g", 60)
    ffmpeg("-ss", 0.5, "-i", whole, "-c", "copy", "trimmed.mp4")
    assert numbers(frames("trimmed.mp4", [0, 1, -1])) == [15, 16, 89]


@pytest.mark.parametrize(
    ("matrix", "levels"),
    [("bt709", "tv"), ("bt601", "pc"), full("bt601", "tv"), full("bt709", "pc")],
)
def test_range_and_matrix_are_heeded(tmp_path, matrix, levels):
    scale = f"scale=out_color_matrix={matrix}:out_range={levels}"
    tags = ["-colorspace", matrix.replace("bt601", "smpte170m"), "-color_range", levels]
    path = encode(tmp_path / "a.mp4", PATCHES, "-vf", scale, "-qp", 0, *tags)
    assert np.abs(patches(path) - COLOURS).max() <= 2


@pytest.mark.parametrize("curve", ["arib-std-b67", full("smpte2084")])
def test_hdr_comes_back_as_it_would_look(tmp_path, curve):
    source = "format=gbrp,zscale=tin=bt709:pin=bt709:min=gbr:rin=pc"
    lift = f"{source}:t={curve}:p=bt2020:m=bt2020nc:r=tv:npl=203,format=yuv420p10le"
    tags = ["-color_trc", curve, "-color_primaries", "bt2020", "-colorspace", "bt2020nc"]
    tags += ["-pix_fmt", "yuv420p10le", "-qp", 0]
    path = encode(tmp_path / "a.mp4", PATCHES, "-vf", lift, *tags)
    assert np.abs(decode(path)[0, 0, 0].astype(int) - COLOURS[0]).max() > 40
    # Bright parts are dimmed, to make room for highlights.
    assert np.abs(patches(path) - COLOURS)[:3].max() <= 12
    assert patches(path)[3].min() > 190


def test_a_phone_held_upright_gives_upright_frames(tmp_path):
    path = encode(tmp_path / "a.mp4", PATCHES)
    data = bytearray(path.read_bytes())
    matrix = data.index(b"tkhd") + 44
    quarter_turn = np.array([0, 1, 0, -1, 0, 0], ">i4") << 16
    data[matrix : matrix + 24] = quarter_turn.astype(">i4").tobytes()
    path.write_bytes(data)
    clockwise = np.rot90(PATCHES[0], -1).astype(int)
    assert np.abs(frames(path, [0], WIDTH, HEIGHT)[0] - clockwise)[12::24].max() <= 4


@pytest.mark.full
def test_wide_pixels_become_square_and_fields_become_frames(tmp_path):
    interlaced = ["-c:v", "libx264", "-vf", "setsar=4/3", "-flags", "+ildct+ilme", "-f", "mpegts"]
    encode(tmp_path / "v/a.mts", numbered(20), *interlaced)
    (video,) = report("dataset", images="v", frames=5)["images"]
    assert (video["width"], video["height"], video["video"]["frames"]) == (128, 64, 20)
    assert frames("v/a.mts", [3, 19], HEIGHT, 128).shape[0] == 2


def test_clips_keep_the_speed_of_motion(tmp_path):
    encode(tmp_path / "v/a.mp4", numbered(60))
    assert shown("v", frames=9, clip_window="start") == [0, 2, 4, 6, 7, 9, 11, 13, 15]
    assert shown("v", frames=5, clip_window="start", frame_rate=60) == [0, 0, 1, 1, 2]
    assert shown("v", frames=5, retime="off") == [27, 28, 29, 30, 31]


def test_a_variable_rate_follows_the_clock(tmp_path):
    gap = ["-vf", r"select=not(between(n\,4\,11))", "-fps_mode", "vfr"]
    encode(tmp_path / "v/a.mp4", numbered(40), *gap)
    found = shown("v", frames=9, frame_rate=15, clip_window="start")
    assert found == [0, 2, 3, 3, 3, 3, 12, 14, 16]


@pytest.mark.full
def test_windows_are_seeded_and_spread_over_the_video(tmp_path):
    encode(tmp_path / "v/a.mp4", numbered(204), rate=16)
    starts = [shown("v", batch=batch, frames=5)[0] for batch in range(12)]
    assert sorted({start // 50 for start in starts}) == [0, 1, 2, 3] and len(set(starts)) == 4
    assert shown("v", batch=0, frames=5) == list(range(starts[0], starts[0] + 5))
    assert shown("v", batch=0, frames=5, seed=1)[0] not in starts


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    for name, count in ("-i concat:a|b%d.MP4", 40), ("b.mp4", 24), ("c.mp4", 3):
        encode(folder / name, numbered(count), "-f", "mp4", rate=16)
    ffmpeg("-i", folder / "b.mp4", "-frames:v", 1, folder / "d.png")
    (folder / "b.txt").write_text("a wave")
    return folder


def test_clips_fall_into_buckets_of_frames(mixed):
    found = report("dataset", images=mixed, frames=33)
    assert [image["frames"] for image in found["images"]] == [33, 17, 1, 1]
    assert found["images"][1]["caption"] == "a wave" and found["skipped"] == []
    assert found["images"][1]["video"]["seconds"] == pytest.approx(1.5)
    listed = report("dataset", images=mixed, frames=37, frame_buckets="5, 21")["images"]
    assert [image["frames"] for image in listed] == [37, 21, 1, 1]
    assert "29 or 33" in refusal("dataset", images=mixed, frames=32)


def test_a_model_of_images_skips_videos_and_says_why(mixed):
    found = report("dataset", images=mixed, model="practice", frames=33)
    assert len(found["images"]) == 1
    assert sum("only a video model" in file["reason"] for file in found["skipped"]) == 3
    write({"v/a.mov": b""})
    assert "has videos but no images" in refusal("plan", images="v", model="practice")


def test_damaged_videos_are_named(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (30, HEIGHT, WIDTH, 3), np.uint8)
    sound = encode(tmp_path / "v/sound.mp4", noise, "-movflags", "faststart").read_bytes()
    half = len(sound) // 2
    cases = {
        "cut.mp4": (sound[:half], "cut short"),
        "zeroed.mp4": (sound[:half] + bytes(6000) + sound[half + 6000 :], "damaged"),
        "empty.mov": (b"", "empty"),
        "pointer.mp4": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        "playlist.mkv": (b"ffconcat version 1.0\nfile sound.mp4\n", "unknown kind"),
    }
    write({f"v/{name}": data for name, (data, _) in cases.items()})
    found = report("dataset", images="v", frames=5)
    reasons = {file["path"].rsplit("/", 1)[1]: file["reason"] for file in found["skipped"]}
    assert len(found["images"]) == 1 and reasons.keys() == cases.keys()
    assert [name for name, (_, words) in cases.items() if words not in reasons[name]] == []


def test_the_absence_of_ffmpeg_is_explained(mixed, monkeypatch, tmp_path):
    assert report("doctor")["ffmpeg"]["version"]
    monkeypatch.setenv("PATH", str(tmp_path))
    remedy = "Install the package “ffmpeg”"
    assert remedy in graft("doctor").stdout
    found = report("dataset", images=mixed, frames=5)
    assert len(found["images"]) == 1
    assert sum(remedy in file["reason"] for file in found["skipped"]) == 3
    assert remedy in probe("frames", mixed / "b.mp4", 0, status=2)
