"""Drawn scenes, which a published vision model takes for things in front of a background."""

import numpy as np
from PIL import Image, ImageDraw


def background(seed, size):
    random = np.random.default_rng(seed)
    coarse = random.integers(70, 190, (3, 4, 3), np.uint8)
    smooth = np.asarray(Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC))
    return Image.fromarray(smooth + random.integers(0, 4, (size[1], size[0], 1), np.uint8))


def house(seed, size=(480, 400), centred=False):
    """A house somewhere on a soft background, and where it is."""
    random, image = np.random.default_rng(seed), background(seed, size)
    side = min(size) * random.uniform(0.45, 0.6)
    left, top = (
        (length - side) * (0.5 if centred else random.uniform(0.1, 0.9)) for length in size
    )
    where = Image.new("L", size)

    def draw(colour, *points):
        corners = [(left + x * side, top + y * side) for x, y in points]
        ImageDraw.Draw(image).polygon(corners, colour, "black", 2)
        ImageDraw.Draw(where).polygon(corners, 255)

    def box(colour, x, y, right, bottom):
        draw(colour, (x, y), (right, y), (right, bottom), (x, bottom))

    box("white", 0.1, 0.4, 0.9, 1)
    draw("firebrick", (0, 0.4), (0.5, 0), (1, 0.4))
    box("saddlebrown", 0.42, 0.68, 0.58, 1)
    for x in (0.18, 0.66):
        box("skyblue", x, 0.52, x + 0.16, 0.68)
    return image, np.asarray(where) > 0


def overlap(a, b):
    """Intersection over union."""
    return (a & b).sum() / (a | b).sum()
