"""The window's journeys that need models which Python makes or downloads."""

import os

import pytest

from harness import BUILD, ROOT, execute
from published import download_dinov2, download_smolvlm
from reference import dreamzero_files, wan


@pytest.mark.full
def test_the_window_trains_on_clips_and_on_episodes(tmp_path):
    program = BUILD / "tests" / "test-clips"
    if not program.exists():
        pytest.skip("this build has no window")
    (tmp_path / "dreamzero").mkdir()
    wan.save_tiny("wan", tmp_path / "wan")
    wan.save_tiny("wan-a14b", tmp_path / "experts")
    settings = {
        "GRAFT_TINY_EXPERTS": str(tmp_path / "experts"),
        "GRAFT_TINY_WAN": str(tmp_path / "wan"),
        "GRAFT_TINY_DREAMZERO": str(dreamzero_files.save_model(tmp_path / "dreamzero")),
        "G_TEST_SRCDIR": str(ROOT / "tests"),
    }
    names = ["training-on-clips", "exporting-two-experts", "training-a-robot"]
    journeys = [word for name in names for word in ("-p", f"/clips/{name}")]
    line = [ROOT / "build-aux" / "headless", program, *journeys]
    result = execute(line, timeout=600, env=os.environ | settings)
    assert "ok 3 /clips/training-a-robot" in result.stdout and "SKIP" not in result.stdout


def test_the_window_prepares_photos_with_published_vision_models():
    program = BUILD / "tests" / "test-curating"
    if not program.exists():
        pytest.skip("this build has no window")
    download_dinov2()
    settings = {
        "GRAFT_VISION_CACHE": str(download_smolvlm().parents[2]),
        "GRAFT_CLI": str(BUILD / "app" / "graft-cli"),
        "G_DEBUG": "fatal-warnings",
        "LC_ALL": "C.UTF-8",
    }
    journey = "/curating/from-photos-to-a-lora-with-vision-models"
    line = [ROOT / "build-aux" / "headless", program, "-p", journey]
    result = execute(line, timeout=600, env=os.environ | settings)
    assert f"ok 1 {journey}" in result.stdout and "SKIP" not in result.stdout
