"""Images in every format decode as Pillow shows them, and damaged ones not at all."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from files import write
from scanning import encoded, scan, turned

# scene(), with its alpha and orientation 7, as pillow-heif saves it.
HEIC = Path(__file__).parents[1] / "fixtures/scene.heic"
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))


def scene(mode="RGB"):
    """Smooth, and unlike any turned or mirrored copy of itself."""
    y, x = np.mgrid[:48, :80]
    planes = np.dstack([20 + 2.5 * x, 230 - 4 * y, 40 + x + 2 * y, np.clip(5 * x - 60, 0, 255)])
    image = Image.fromarray(planes.astype(np.uint8))
    if mode == "CMYK":
        return Image.frombytes("CMYK", image.size, image.tobytes())
    return image.convert(mode) if "A" in mode else image.convert("RGB").convert(mode)


def opened(path):
    """From memory: where Pillow maps a TIFF, it gets the size of a turned one wrong."""
    data = Path(path).read_bytes()
    image = Image.open(io.BytesIO(data))
    if image.format == "PNG" and image.mode == "L" and "transparency" in image.info:
        image.info["transparency"] *= 255 // (2 ** data[24] - 1)  # it scales only the pixels
    return image


def shown(image):
    """Upright RGBA in sRGB."""
    icc = image.info.get("icc_profile")
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # which convert() would clip
        deep = np.asarray(image)
        alpha = 255 * (deep != image.info.get("transparency", -1))
        return np.dstack([deep >> 8] * 3 + [alpha]).astype(int)
    plain = image.convert("RGBA")
    if icc:
        colours = image.convert({"LA": "L", "RGBA": "RGB", "P": "RGB"}.get(image.mode, image.mode))
        colours = ImageCms.profileToProfile(colours, io.BytesIO(icc), SRGB, outputMode="RGB")
        plain = Image.merge("RGBA", [*colours.split(), plain.getchannel("A")])
    return np.asarray(plain, dtype=np.int32)


def errors(image, rgba):
    """The largest differences in colour, with white behind, and in opacity."""
    assert image["size"] == [rgba.shape[1], rgba.shape[0]]
    alpha = rgba[..., 3:]
    flat = (rgba[..., :3] * alpha + 255 * (255 - alpha) + 127) // 255
    return int(max(np.abs(image["pixels"] - flat).max(), np.abs(image["alpha"] - alpha).max()))


# Colour is stored at half the size in AVIF and HEIC, and each library fills it in in its own way.
LEEWAY = {".avif": 4, ".heic": 4}


def assert_as_pillow(folder, leeway=0):
    found = scan(folder, pixels=True)
    assert not found.damaged() and found.images
    for name, image in found.images.items():
        allowed = leeway + LEEWAY.get(Path(name).suffix, 0)
        assert errors(image, shown(opened(image["path"]))) <= allowed, name
    return found


@pytest.mark.parametrize("name", ["exif", "pngsuite"])
def test_shared_images(shared, name):
    folder = shared / "images" / name
    assert len(assert_as_pillow(folder).images) == len([*folder.glob("*.??g")])


def test_every_mode_of_every_format():
    modes = {
        "jpeg": "L RGB CMYK",
        "png": "1 L LA P RGB RGBA",
        "webp": "RGB RGBA",
        "avif": "L RGB RGBA",
        "tiff": "1 L LA P RGB RGBA CMYK",
        "bmp": "1 P RGB",
        "gif": "L P",
    }
    files = {
        f"p/{m}.{kind}": encoded(scene(m), kind) for kind in modes for m in modes[kind].split()
    }
    deep = Image.fromarray(np.asarray(scene("L"), dtype=np.uint16) * 256 + 77)
    film = {"save_all": True, "append_images": [scene().rotate(180)]}
    files |= {f"p/deep.{kind}": encoded(deep, kind) for kind in ("png", "tiff")}
    files |= {f"p/film.{kind}": encoded(scene(), kind, **film) for kind in ("png", "webp", "gif")}
    for packing in ("tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg"):
        files[f"p/{packing}.tif"] = encoded(scene(), "tiff", compression=packing, strip_size=4000)
    files |= {
        "p/progressive.JPG": encoded(scene(), "jpeg", progressive=True),
        "p/stereo.jpg": encoded(scene(), "mpo", **film),
        "p/pages.tif": encoded(scene(), "tiff", save_all=True, append_images=[scene("L")]),
        "p/big.tif": encoded(scene(), "tiff", big_tiff=True),
        "p/clear.gif": encoded(scene("P"), "gif", transparency=scene("P").getpixel((0, 0))),
        "p/lossless.webp": encoded(scene("RGBA"), "webp", lossless=True, exact=True),
        "p/really-webp.PNG": encoded(scene(), "webp"),
        "p/really-tiff.jpg": encoded(scene(), "tiff"),
        "p/really-png.heic": encoded(scene(), "png"),
    }
    write(files)
    assert len(assert_as_pillow("p").images) == len(files)


def test_orientations_in_every_format():
    for kind in ("jpeg", "png", "webp", "avif", "tiff"):
        write({f"p/{n}.{kind}": encoded(scene(), kind, exif=turned(n)) for n in range(1, 9)})
    write({f"p/{n}.tif": encoded(scene("P"), "tiff", exif=turned(n)) for n in range(1, 9)})
    for name, size in assert_as_pillow("p").each("size").items():
        assert size == ([48, 80] if name > "5" else [80, 48])


def test_heic():
    write({"p/IMG_1.HEIC": HEIC.read_bytes()})
    upright = np.asarray(scene("RGBA").transpose(Image.Transpose.TRANSVERSE), dtype=int)
    assert errors(scan("p", pixels=True).images["IMG_1.HEIC"], upright) <= LEEWAY[".heic"]


def tiff(samples, photometric, extra=None, planar=False, tile=None):
    """Kinds that Pillow cannot write, with the high byte first."""
    height, width, count = samples.shape
    rows, columns = tile or (7, width)
    padded = np.pad(samples, ((0, -height % rows), (0, -width % columns), (0, 0)))
    pieces = [
        plane[top : top + rows, left : left + columns].astype(f">u{samples.itemsize}").tobytes()
        for plane in (np.moveaxis(padded, 2, 0) if planar else [padded])
        for top in range(0, height, rows)
        for left in range(0, width, columns)
    ]
    sizes = [len(piece) for piece in pieces]
    starts = [8 + sum(sizes[:i]) for i in range(len(sizes))]
    tags = {256: [width], 257: [height], 258: [8 * samples.itemsize] * count, 262: [photometric]}
    tags |= {277: [count], 284: [1 + planar]} | ({338: [extra]} if extra is not None else {})
    if tile:
        tags |= {322: [columns], 323: [rows], 324: starts, 325: sizes}
    else:
        tags |= {273: starts, 278: [rows], 279: sizes}
    body, entries = b"".join(pieces), b""
    for tag, values in sorted(tags.items()):
        place = values[0] if len(values) == 1 else 8 + len(body)
        entries += struct.pack(">HHII", tag, 4, len(values), place)
        body += struct.pack(f">{len(values)}I", *values)
    directory = struct.pack(">H", len(tags)) + entries + bytes(4)
    return b"MM\0*" + struct.pack(">I", 8 + len(body)) + body + directory


@pytest.mark.parametrize("layout", [{}, {"planar": True}, {"tile": (32, 32)}])
def test_tiff_from_editors(layout):
    kinds = {"RGB": (2, None), "RGBA": (2, 2), "RGBa": (2, 1), "LA": (1, 2), "CMYK": (5, None)}
    expected = {}
    for mode, (photometric, extra) in kinds.items():
        image = scene("RGBA").convert("RGBa") if mode == "RGBa" else scene(mode)
        for samples in (np.asarray(image), np.asarray(image, dtype=np.uint16) * 256 + 9):
            name = f"{mode}{samples.itemsize}.tif"
            write({f"p/{name}": tiff(samples, photometric, extra, **layout)})
            expected[name] = shown(scene(mode.upper()))
    write({"p/selection.tif": tiff(np.asarray(scene("RGBA")), 2, 0, **layout)})
    expected["selection.tif"] = shown(scene())

    found = scan("p", pixels=True).images
    for name, rgba in expected.items():
        assert errors(found[name], rgba) <= ("RGBa" in name), name


def profile(device, space, connection, tags):
    tags |= {b"wtpt": b"XYZ \0\0\0\0" + struct.pack(">3I", 0xF6D6, 0x10000, 0xD32D)}
    start, table, body = 132 + 12 * len(tags), b"", b""
    for name, data in tags.items():
        table += name + struct.pack(">II", start + len(body), len(data))
        body += data + bytes(-len(data) % 4)
    header = struct.pack(">I4xI", start + len(body), 0x02100000) + device + space + connection
    header = (header + bytes(12) + b"acsp").ljust(68, b"\0") + tags[b"wtpt"][8:]
    return header.ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + body


def gamma(value):
    return b"curv\0\0\0\0" + struct.pack(">IH", 1, round(256 * value))


def wide_profile():
    """Adobe RGB's numbers."""
    columns = {b"r": (0.60974, 0.31111, 0.01947), b"g": (0.20528, 0.62567, 0.06087)}
    columns[b"b"] = (0.14919, 0.06322, 0.74457)
    tags = {name + b"TRC": gamma(2.2) for name in columns}
    for name, xyz in columns.items():
        tags[name + b"XYZ"] = b"XYZ \0\0\0\0" + struct.pack(">3I", *(round(v * 65536) for v in xyz))
    return profile(b"mntr", b"RGB ", b"XYZ ", tags)


def press_profile():
    """Each ink darkens, and pulls the hue its own way. Together they make a true black, because
    versions of Little CMS differ in how they make up for a weak one."""
    inks = np.array([[-60, -25, -35], [-75, 30, -5], [-15, -5, 40], [-105, 0, 0]])
    corners = np.indices((2,) * 4).reshape(4, -1).T @ inks + [255, 128, 128]
    table = b"mft1\0\0\0\0\4\3\2\0" + struct.pack(">9I", *(65536 * np.eye(3, dtype=int)).flat)
    table += bytes(range(256)) * 4 + corners.astype(np.uint8).tobytes() + bytes(range(256)) * 3
    return profile(b"prtr", b"CMYK", b"Lab ", {b"A2B0": table})


def test_colour_profiles():
    grey = profile(b"mntr", b"GRAY", b"XYZ ", {b"kTRC": gamma(1.8)})
    cases = [
        ("RGB", wide_profile(), "jpeg png webp tiff"),
        ("RGBA", wide_profile(), "png webp tiff"),
        ("P", wide_profile(), "png"),
        ("L", grey, "jpeg png tiff"),
        ("LA", grey, "png tiff"),
        ("CMYK", press_profile(), "jpeg tiff"),
    ]
    for mode, icc, kinds in cases:
        write({f"p/{mode}.{k}": encoded(scene(mode), k, icc_profile=icc) for k in kinds.split()})
    for name, image in assert_as_pillow("p", leeway=1).images.items():
        assert errors(image, shown(scene(Path(name).stem))) > 12, "the profile did nothing"


def test_a_profile_in_avif():
    flat = Image.new("RGB", (16, 16), (200, 100, 50))
    write({"p/a.avif": encoded(flat, "avif", icc_profile=wide_profile())})
    assert errors(assert_as_pillow("p").images["a.avif"], shown(flat)) > 12


def test_profiles_that_change_nothing():
    profiles = {"srgb": SRGB.tobytes(), "cut": wide_profile()[:200], "other": press_profile()}
    write({f"p/{n}.tif": encoded(scene(), "tiff", icc_profile=icc) for n, icc in profiles.items()})
    found = scan("p", pixels=True).images
    assert [errors(image, shown(scene())) for image in found.values()] == [0, 0, 0]


def test_the_colour_numbers_of_video():
    plain = encoded(Image.new("RGB", (16, 16), (200, 100, 50)), "avif", quality=100)
    at = plain.index(b"nclx") + 4
    numbers = {"p3": (12, 13), "hdr": (9, 16)}
    for name, pair in numbers.items():
        write({f"p/{name}.avif": plain[:at] + struct.pack(">HH", *pair) + plain[at + 4 :]})
    found = scan("p", pixels=True)
    to_srgb = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]])
    linear = to_srgb @ ((np.array([200, 100, 50]) / 255 + 0.055) / 1.055) ** 2.4
    expected = 255 * (1.055 * linear ** (1 / 2.4) - 0.055)
    assert np.abs(found.images["p3.avif"]["pixels"] - expected).max() < 3
    assert "HDR" in found.damaged()["hdr.avif"]


def test_masks_have_no_colour_management_and_nothing_hidden():
    mask = encoded(scene("RGBA"), "png", icc_profile=wide_profile(), exif=turned(6))
    write({"p/a.png": encoded(scene().rotate(90, expand=True), "png"), "p/a-masklabel.png": mask})
    stored = np.rot90(np.asarray(scene("RGBA"), dtype=int), -1)
    weights = scan("p", pixels=True).images["a.png"]["weights"][..., 0]
    assert (weights == np.round(stored[..., 0] * stored[..., 3] / 255)).all()


def whole_files():
    kinds = ("jpeg", "png", "webp", "avif", "tiff", "bmp", "gif")
    files = {kind: encoded(scene(), kind) for kind in kinds} | {"heic": HEIC.read_bytes()}
    files["jpg"] = encoded(scene(), "jpeg", progressive=True)
    files["tif"] = encoded(scene(), "tiff", compression="tiff_lzw")
    files["p.tif"] = encoded(scene("P"), "tiff")
    return files


def test_a_cut_file_is_never_half_used():
    files = {
        f"p/{length}.{kind}": data[:length]
        for kind, data in whole_files().items()
        for length in {*range(0, 30, 3), *range(30, len(data) - 8, len(data) // 25), len(data) - 8}
    }
    write(files)
    found = scan("p")
    assert not found.images and len(found.damaged()) == len(files)
    for kind, data in whole_files().items():
        assert found.damaged()[f"{len(data) - 8}.{kind}"] == "The file is cut short"


def test_damage_in_the_middle():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8))
    files = {
        "jpg": encoded(noise, "jpeg"),
        "jpeg": encoded(noise, "jpeg", progressive=True),
        "png": encoded(noise, "png"),
        "tif": encoded(noise, "tiff", compression="tiff_adobe_deflate"),
    }
    for kind, data in files.items():
        for at in range(2000, 6000, 1000):
            write({f"p/zeros{at}.{kind}": data[:at] + bytes(1024) + data[at + 1024 :]})
            write({f"p/gap{at}.{kind}": data[:at] + data[at + 1024 :]})
    write({"p/page.jpg": "<!DOCTYPE html><title>404</title>"})
    write({"p/padded.jpg": files["jpg"][:-2] + bytes(300) + files["jpg"][-2:]})
    found = scan("p")
    assert list(found.images) == ["padded.jpg"]
    assert "not an image" in found.damaged()["page.jpg"]


def test_random_damage_ends_in_pixels_or_a_reason():
    rng = np.random.default_rng(0)
    for kind, data in whole_files().items():
        for number in range(25):
            changed = np.frombuffer(data, np.uint8).copy()
            changed[rng.integers(0, min(len(data), 700), 2)] ^= 1 << rng.integers(0, 3, 2, np.uint8)
            write({f"p/{number}.{kind}": changed.tobytes()})
    found = scan("p")
    assert len(found.images) + len(found.damaged()) == 25 * len(whole_files())


def claiming(width, height):
    """A PNG with no more than the header of such a size."""
    data = encoded(scene(), "png")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def test_sizes_beyond_the_limits():
    write({"p/vast.png": claiming(20000, 20000), "p/thread.png": claiming(1, 5_000_000)})
    assert scan("p").damaged() == {
        "thread.png": "It is more than 100000 pixels long",
        "vast.png": "It has more than 250 megapixels",
    }


def test_a_missing_decoder_names_its_package(monkeypatch, tmp_path):
    write({"lib/libheif.so.1": b"", "p/a.heic": HEIC.read_bytes(), "p/b.jxl": b"\xff\x0a" * 9})
    write({f"p/c.{kind}": encoded(scene(), kind) for kind in ("jpeg", "png", "tiff", "webp")})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "lib"))
    monkeypatch.setenv("GDK_PIXBUF_MODULE_FILE", "/dev/null")
    found = scan("p")
    assert len(found.images) == 4 and "Install libheif1" in found.damaged()["a.heic"]
    assert "Install libjxl-gdk-pixbuf" in found.damaged()["b.jxl"]
