"""A drawn video whose objects are known. They swim across it, hide each other and leave, while the camera pans."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from detr.media.video import writing_video

NAMES, RATE = ("red", "lime", "blue"), 25
_CROSSING = (60, 140)  # frames that an object takes


@dataclass
class Swimmer:
    name: str
    born: int
    start: np.ndarray  # in the scene
    velocity: np.ndarray
    sides: np.ndarray


class Scene:
    """An object sets out every `gap` frames. The camera sweeps sideways, and shakes."""

    def __init__(self, frames, seed=0, size=(480, 320), gap=10):
        rng = np.random.default_rng(seed)
        self.frames, self.size, width = frames, size, size[0]
        steps = np.arange(frames)
        sweep = np.column_stack([0.2 * width * np.sin(steps / 45), 0.02 * width * np.sin(steps / 17)])
        self.camera = (sweep + rng.normal(0, width / 300, (frames, 2))).round()
        cells = rng.integers(0, 100, (size[1] // 5, width // 5, 3), np.uint8)
        self.ground = Image.fromarray(cells).resize((2 * width, 2 * size[1]), Image.Resampling.BILINEAR)
        self.swimmers = []
        for born in range(0, frames - 40, gap):
            way, sides = rng.choice([-1, 1]), rng.uniform(0.05, 0.09) * width * np.array([1.3, 0.8])
            start = self.camera[born] + (
                width / 2 - way * (width / 2 + sides[0]),
                rng.uniform(0.2, 0.8) * size[1],
            )
            velocity = np.array([way, rng.uniform(-0.12, 0.12)]) * 1.2 * width / rng.uniform(*_CROSSING)
            self.swimmers.append(Swimmer(str(rng.choice(NAMES)), born, start, velocity, sides))

    def objects(self, frame):
        """Each one that is in the picture, with its number and its corners."""
        for number, each in enumerate(self.swimmers):
            if 0 <= (age := frame - each.born) < 2 * _CROSSING[1]:
                centre = each.start + age * each.velocity + (0, 0.2 * each.sides[1] * np.sin(age / 6))
                corners = np.hstack([centre - each.sides / 2, centre + each.sides / 2]) - np.tile(
                    self.camera[frame], 2
                )
                if (corners[2:] > 0).all() and (corners[:2] < self.size).all():
                    yield number, each.name, corners

    def picture(self, frame):
        left, top = self.camera[frame] + np.array(self.size) / 2
        image = self.ground.crop((left, top, left + self.size[0], top + self.size[1]))
        for _, name, corners in self.objects(frame):
            ImageDraw.Draw(image).ellipse(corners.tolist(), name, "black", 2)
        return image

    def write(self, path):
        with writing_video(path, RATE) as add:
            for frame in range(self.frames):
                add(self.picture(frame))
        return path

    def truth(self):
        """By class, the objects whose middle is seen; and the crossings of the picture's middle, by direction."""
        seen, sides, crossings = {}, {}, Counter()
        for frame in range(self.frames):
            for number, name, corners in self.objects(frame):
                x, y = (corners[:2] + corners[2:]) / 2
                if 0 < x < self.size[0] and 0 < y < self.size[1]:
                    seen[number] = name
                if abs(x - self.size[0] / 2) > 4:
                    side = x > self.size[0] / 2
                    crossings["rightward" if side else "leftward"] += sides.get(number, side) != side
                    sides[number] = side
        return Counter(seen.values()), crossings
