"""The memory that the window's catalogue gives for each model is what `plan` finds."""

import re

import pytest

from harness import GIB, ROOT, mostly_full, report
from published import assemble, dreamzero_config, wan_configs

DRIVER_GIB = 0.75

# The configs that each entry is planned from, and what its family's preset or its own config add.
PLANS = {
    "FLUX.2 Klein 4B base": ("klein-4b", {}),
    "FLUX.2 Klein 9B base": ("klein-9b", {}),
    "FLUX.2 dev": ("flux2-dev", {}),
    "Z-Image": ("z-image", {"distilled": "off"}),
    "Z-Image Turbo": ("z-image-turbo", {}),
    "Qwen-Image": ("qwen-image", {}),
    "Stable Diffusion XL": ("sdxl", {"rank": 32}),
    "Stable Diffusion 1.5": ("sd15", {}),
    "Stable Diffusion 2.1 base": ("sd21", {"resolution": 512}),
    "Stable Diffusion 2.1": ("sd21", {}),
    "DreamZero AgiBot": ("dreamzero", {}),
    "Wan 2.1 1.3B": ("wan-1.3b", {"rank": 32}),
    "Wan 2.1 14B": ("wan-14b", {"rank": 32}),
    "Wan 2.1 I2V 14B": ("wan-i2v-14b", {"rank": 32}),
    "Wan 2.2 A14B": ("wan-a14b", {"rank": 32}),
    "Wan 2.2 I2V A14B": ("wan-a14b-i2v", {"rank": 32}),
    "Wan 2.2 TI2V 5B": ("wan-5b", {"rank": 32}),
    "Krea 2 Raw": ("krea2", {}),
    "FLUX.3 Klein base": ("flux3", {}),
    "Anima": ("anima", {}),
    "MOSS-Image base": ("moss", {}),
    "Qwen-Image 2.1": ("qwen-2.1", {}),
    "Qwen-Image-Edit 2511": ("qwen-edit-2511", {}),
    "FLUX.1 dev": ("flux1-dev", {}),
    "FLUX.1 schnell": ("flux1-schnell", {}),
    "Chroma1-HD": ("chroma", {}),
}
SAME_SHAPE = {
    "FLUX.2 Klein 4B": "FLUX.2 Klein 4B base",
    "FLUX.2 Klein 9B": "FLUX.2 Klein 9B base",
    "Qwen-Image 2512": "Qwen-Image",
    "Qwen-Image-Edit 2509": "Qwen-Image-Edit 2511",
    "Krea 2 Turbo": "Krea 2 Raw",
    "FLUX.3 Klein": "FLUX.3 Klein base",
    "FLUX.1 Krea": "FLUX.1 dev",
    "FLUX.1 Kontext": "FLUX.1 dev",
}


def catalogue():
    """For each title, the GiB of RAM, of VRAM, and of that when offloading."""
    sources = "".join(path.read_text() for path in ROOT.glob("core/models/*/family*.c"))
    tables = "".join(
        re.findall(r"GraftCatalogueEntry \w*catalogue\[\] = \{(.*?)\{0\}", sources, re.S)
    )
    rows = re.findall(r'\{[^,]+,\s+"([^"]+)".*?([\d.]+),\s+([\d.]+),\s+([\d.]+)\}', tables, re.S)
    return {title: [float(size) for size in sizes] for title, *sizes in rows}


def configs(shared, name):
    if name == "dreamzero":
        return dreamzero_config()
    return wan_configs(name)[0] if name.startswith("wan") else assemble(shared, name)


def test_every_entry_is_planned_and_documented():
    table, page = catalogue(), (ROOT / "docs" / "models.md").read_text()
    assert table.keys() == PLANS.keys() | SAME_SHAPE.keys()
    for title, twin in SAME_SHAPE.items():
        assert table[title] == table[twin]
    for title, sizes in table.items():
        row = " | ".join(map(str, sizes))
        assert re.search(rf"\| {re.escape(title)} \| [\d.]+ \| {re.escape(row)} \|", page), title


@pytest.mark.parametrize("title", mostly_full(PLANS, "FLUX.2 Klein 4B base"))
def test_an_entry_needs_what_it_says(shared, title):
    name, options = PLANS[title]
    ram, whole, least = catalogue()[title]
    options = options | {"model": configs(shared, name), "ram": 500}

    def plan(**more):
        return report("plan", ROOT / "data" / "presets" / "person.graft", **options | more)

    def assert_rounds_up(needed, gib):
        assert needed / GIB <= gib <= 1.03 * needed / GIB + 0.1

    # With too little of it, a plan takes the least that it can.
    assert_rounds_up(plan(device="cpu", recompute="on", ram=1)["ram_bytes"], ram)
    kept = {"offload_weights": "off", "offload_activations": "off", "offload_encoders": "on"}
    resident = plan(device="cuda", vram=whole + DRIVER_GIB, recompute="on", **kept)
    assert not resident["offload_weights"]
    assert_rounds_up(resident["vram_bytes"], whole)
    assert_rounds_up(plan(device="cuda", vram=1)["vram_bytes"], least)
    assert plan(device="cuda", vram=least + DRIVER_GIB)["fits"]
