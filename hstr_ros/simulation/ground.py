"""A generated landscape seen from above: fields, a village and its roads. It tiles both ways."""

from __future__ import annotations

from typing import Any, Sequence

import cv2
import numpy as np

from hstr_ros.core.homography import translation

WIDTH, HEIGHT = 3072, 1536  # in texels, about eight to the metre
BLOCK = 768  # between side streets
LANE = 15  # from a road's middle to a lane's
KERB = 33  # and to its edge
SHADOW = np.array([0.8, 0.6])  # where a thing one texel high casts its shadow

GRASS = (66, 122, 98)
ASPHALT = (92, 88, 86)
PAVING = (158, 166, 170)
PAINT = (226, 230, 230)
CROPS = [  # the colours of the soil, and of the rows on it
    ((84, 112, 138), (52, 118, 72)),
    ((104, 168, 194), (84, 142, 170)),
    ((62, 128, 92), (48, 100, 64)),
    ((78, 104, 134), (58, 80, 106)),
    ((72, 150, 140), (70, 180, 190)),
]
ROOFS = [(66, 92, 178), (70, 84, 140), (108, 100, 98), (82, 116, 190), (150, 146, 142)]
CAR_COLOURS = [
    (236, 236, 236),
    (44, 42, 190),
    (160, 92, 40),
    (48, 44, 42),
    (186, 182, 178),
    (50, 190, 232),
]


def main_road(x: Any) -> Any:
    """The y of the east-west road's middle."""
    turn = 2 * np.pi * x / WIDTH
    return HEIGHT / 2 + 60 * np.sin(turn) + 22 * np.sin(2 * turn + 1)


def side_streets() -> range:
    """The x of each north-south street's middle."""
    return range(BLOCK // 2, WIDTH, BLOCK)


def draw_car(colour: Sequence[int]) -> np.ndarray:
    """A car that faces right, with its shadow, as premultiplied BGRA."""
    fine: np.ndarray = np.zeros((112, 192, 4), np.uint8)
    glass, body = (58, 46, 38, 255), (*colour, 255)
    roof = (*(min(value + 16, 255) for value in colour), 255)

    def rounded(left: int, right: int, half: int, radius: int, paint: tuple[int, ...]) -> None:
        corners = _box(left + radius, 56 - half + radius, right - radius, 56 + half - radius)
        cv2.fillPoly(fine, [corners.astype(np.int32)], paint)
        cv2.polylines(fine, [corners.astype(np.int32)], True, paint, 2 * radius)

    rounded(14, 178, 40, 20, (0, 0, 0, 120))
    fine = cv2.GaussianBlur(fine, (0, 0), 4)
    rounded(120, 128, 37, 2, body)  # mirrors
    rounded(22, 170, 30, 14, body)
    rounded(40, 134, 25, 12, glass)
    rounded(56, 112, 21, 5, roof)
    for y in (32, 68):
        cv2.rectangle(fine, (160, y), (167, y + 12), (235, 245, 250, 255), -1)
        cv2.rectangle(fine, (23, y), (27, y + 12), (30, 30, 170, 255), -1)
    return cv2.resize(fine, (48, 28), interpolation=cv2.INTER_AREA)


def overlay(image: np.ndarray, sprite: np.ndarray, pose: np.ndarray) -> None:
    """Blend a premultiplied sprite in. `pose` maps its pixels to the image's."""
    corners = cv2.perspectiveTransform(_box(0, 0, sprite.shape[1], sprite.shape[0])[None], pose)[0]
    left, top = np.maximum(np.floor(corners.min(0)), 0).astype(int)
    right, bottom = np.minimum(np.ceil(corners.max(0)), image.shape[1::-1]).astype(int)
    if left < right and top < bottom:
        warped = cv2.warpPerspective(
            sprite, translation(-left, -top) @ pose, (right - left, bottom - top)
        )
        patch = image[top:bottom, left:right]
        through = cv2.cvtColor(255 - warped[..., 3], cv2.COLOR_GRAY2BGR)
        patch[:] = cv2.add(cv2.multiply(patch, through, scale=1 / 255), warped[..., :3])


def turn(angle: float) -> np.ndarray:
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def centred(sprite: np.ndarray, x: float, y: float, angle: float = 0) -> np.ndarray:
    """The pose that puts a sprite's middle at (x, y)."""
    return (
        translation(x, y)
        @ turn(angle)
        @ translation((1 - sprite.shape[1]) / 2, (1 - sprite.shape[0]) / 2)
    )


def draw_ground(rng: np.random.Generator) -> np.ndarray:
    return _Painter(rng).paint()


def _box(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], float)


class _Painter:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.image: np.ndarray = np.empty((HEIGHT, WIDTH, 3), np.uint8)
        cv2.rectangle(self.image, (0, 0), (WIDTH, HEIGHT), GRASS, -1)
        self.houses: list[tuple[float, ...]] = []
        self.trees: list[tuple[float, float]] = []
        self.parked: list[tuple[float, ...]] = []

    def paint(self) -> np.ndarray:
        half = BLOCK // 2
        for index, left in enumerate(range(0, WIDTH, half)):
            # A plot lies between a side street and a hedge, on one side of the main road.
            span = (left + 8, left + half - 46) if index % 2 == 0 else (left + 46, left + half - 8)
            for side in (-1, 1):
                kinds = (self.village, self.field, self.car_park, self.village, self.orchard)
                kinds[(index + 2 * (side > 0)) % len(kinds)](*span, side)
                self.far_fields(*span, side)
        self.roads()
        self.weather()
        for house in self.houses:
            self.house(*house)
        cars = [draw_car(colour) for colour in CAR_COLOURS]
        for x, y, angle in self.parked:
            car = cars[self.rng.integers(len(cars))]
            overlay(self.image, car, centred(car, x, y, angle))
        crowns = [self.crown(radius) for radius in (15, 18, 21, 24, 27, 30)]
        for x, y in sorted(self.trees, key=sum, reverse=True):
            crown = crowns[self.rng.integers(len(crowns))]
            for wrapped in (x - WIDTH, x, x + WIDTH):
                overlay(self.image, crown, centred(crown, round(wrapped) + 0.5, round(y) + 0.5))
        return self.image

    def fill(self, points: np.ndarray, colour: Any, image: np.ndarray | None = None) -> None:
        target = self.image if image is None else image
        cv2.fillPoly(target, [_fixed(points)], _scalar(colour), cv2.LINE_AA, 4)

    def stroke(self, lines: Any, colour: Any, width: int = 1) -> None:
        cv2.polylines(
            self.image, list(_fixed(lines)), False, _scalar(colour), width, cv2.LINE_AA, 4
        )

    def beside(self, x: Any, distance: Any) -> np.ndarray:
        """Points south of the main road's middle by `distance`."""
        return np.stack(np.broadcast_arrays(x, main_road(x) + distance), -1)

    def strip(self, left: float, right: float, near: float, far: float) -> np.ndarray:
        x = np.linspace(left, right, 12)
        return np.vstack([self.beside(x, near), self.beside(x[::-1], far)])

    def crop(self, left: float, right: float, near: float, far: float) -> None:
        soil, rows = np.array(CROPS[self.rng.integers(len(CROPS))]) * self.rng.uniform(0.92, 1.08)
        self.fill(self.strip(left, right, near, far), soil)
        gap = self.rng.uniform(11, 17)
        if self.rng.random() < 0.5:
            x = np.arange(left + 6, right - 4, gap)
            lines = self.beside(x[:, None], np.array([near, far]))
        else:
            distances = np.arange(min(near, far) + 6, max(near, far) - 4, gap)
            lines = self.beside(np.linspace(left, right, 12), distances[:, None])
        for line in lines:
            self.stroke([line], soil + (rows - soil) * self.rng.uniform(0.6, 1.1), 3)

    def hedge(self, left: float, right: float, distance: float, count: int) -> None:
        x = self.rng.uniform(left + 20, right - 20, count)
        self.trees += map(tuple, self.beside(x, distance + self.rng.normal(0, 6, count)))

    def field(self, left: float, right: float, side: int) -> None:
        self.crop(left, right, 54 * side, 318 * side)

    def far_fields(self, left: float, right: float, side: int) -> None:
        split = self.rng.uniform(470, 560)
        self.crop(left, right, 350 * side, split * side)
        self.crop(left, right, (split + 10) * side, 680 * side)
        self.hedge(left, right, 335 * side, 7)

    def orchard(self, left: float, right: float, side: int) -> None:
        for distance in range(95, 300, 62):
            x = np.arange(left + 34, right - 24, 64)
            self.trees += map(
                tuple, self.beside(x + self.rng.normal(0, 4, x.size), distance * side)
            )

    def village(self, left: float, right: float, side: int) -> None:
        for x in np.linspace(left, right, 5)[1::2]:
            lawn = np.multiply(GRASS, self.rng.uniform(0.88, 1.16, 3) ** (0.5, 0.7, 1))
            garden = self.strip(x - 80, x + 80, 52 * side, 300 * side)
            self.fill(garden, lawn)
            self.stroke([np.vstack([garden, garden[:1]])], (120, 150, 168))
            self.fill(self.strip(x + 46, x + 72, KERB * side, 150 * side), PAVING)
            self.parked.append((*self.beside(x + 59, 112 * side), np.pi / 2))
            slope = np.arctan(main_road(x + 0.5) - main_road(x - 0.5))
            self.houses.append((*self.beside(x - 16, 122 * side), slope))
            if self.rng.random() < 0.45:
                self.fill(self.strip(x - 58, x + 6, 178 * side, 222 * side), (196, 204, 208))
                self.fill(self.strip(x - 51, x - 1, 185 * side, 215 * side), (206, 178, 84))
            else:
                self.crop(x - 62, x - 4, 184 * side, 232 * side)
            self.hedge(x - 70, x + 80, 268 * side, 3)

    def car_park(self, left: float, right: float, side: int) -> None:
        self.fill(self.strip(left + 10, right - 10, 56 * side, 190 * side), (112, 110, 108))
        self.fill(self.strip(left + 10, left + 52, KERB * side, 60 * side), (112, 110, 108))
        x = np.arange(left + 62, right - 20, 23)
        for near in (60, 144):
            self.stroke(self.beside(x[:, None], np.array([near, near + 42]) * side), PAINT)
            for bay in x[:-1][self.rng.random(x.size - 1) < 0.65]:
                angle = np.pi / 2 * self.rng.choice([-1, 1]) + self.rng.normal(0, 0.03)
                self.parked.append((*self.beside(bay + 11.5, (near + 21) * side), angle))
        for middle in np.linspace(left, right, 7)[[2, 4]]:
            self.houses.append((*self.beside(middle, 252 * side), 0.0))

    def roads(self) -> None:
        for colour, half in ((PAVING, KERB + 9), (ASPHALT, KERB)):
            x = np.linspace(-8, WIDTH + 8, 200)
            self.fill(np.vstack([self.beside(x, -half), self.beside(x[::-1], half)]), colour)
            for street in side_streets():
                self.fill(_box(street - half + 4, -8, street + half - 4, HEIGHT + 8), colour)
        for street in side_streets():
            x = np.linspace(street + 76, street + BLOCK - 76, 40)
            dashes = np.arange(x[0] + 6, x[-1] - 20, 44)[:, None] + (0, 22)
            for wrap in (0, WIDTH):
                self.stroke(self.beside(dashes - wrap, 0), PAINT, 2)
                self.stroke(self.beside(x - wrap, np.array([[4 - KERB], [KERB - 4]])), PAINT)
            for y in range(0, HEIGHT, 48):
                if abs(y + 11 - main_road(street)) > 60:
                    self.stroke([[(street, y), (street, y + 22)]], PAINT)
            for crossing in (street - 66, street + 44):
                for bar in range(-27, 27, 10):
                    self.fill(self.strip(crossing, crossing + 22, bar, bar + 4), PAINT)

    def weather(self) -> None:
        """Mottle the flat colours, from broad patches down to grain."""
        tile = np.zeros((BLOCK, BLOCK), np.float32)
        for cell, strength in ((96, 3.5), (32, 3.0), (12, 3.0), (4, 3.5), (2, 4.0)):
            noise = self.rng.standard_normal((BLOCK // cell,) * 2, dtype=np.float32)
            wrapped = np.pad(noise * strength, 2, "wrap")
            smooth = cv2.resize(wrapped, None, fx=cell, fy=cell, interpolation=cv2.INTER_CUBIC)
            tile += smooth[2 * cell : -2 * cell, 2 * cell : -2 * cell]
        gain = cv2.cvtColor(cv2.convertScaleAbs(tile + 128), cv2.COLOR_GRAY2BGR)
        gain = np.tile(gain, (HEIGHT // BLOCK, WIDTH // BLOCK, 1))
        self.image = cv2.multiply(self.image, gain, scale=1 / 128)

    def house(self, x: float, y: float, angle: float) -> None:
        long, wide = self.rng.uniform(40, 50), self.rng.uniform(28, 38)
        ridge = long - wide * self.rng.choice([0.0, 0.8])  # a gable, or a hipped roof
        pose = translation(x, y) @ turn(angle)

        def place(points: Any) -> np.ndarray:
            return np.asarray(points) @ pose[:2, :2].T + (x, y)

        eaves, ends = place(_box(-long, -wide, long, wide)), place([(-ridge, 0), (ridge, 0)])
        outline = np.vstack([eaves, eaves + 22 * SHADOW]).astype(np.float32)
        shadow = np.zeros((192, 192, 4), np.uint8)
        self.fill(cv2.convexHull(outline)[:, 0] - (x - 96, y - 96), (10, 2, 0, 130), shadow)
        overlay(self.image, cv2.GaussianBlur(shadow, (0, 0), 1.2), translation(x - 96, y - 96))
        colour = np.multiply(ROOFS[self.rng.integers(len(ROOFS))], self.rng.uniform(0.9, 1.1))
        for sign, light, (west, east) in ((-1, 1.12, eaves[:2]), (1, 0.76, eaves[:1:-1])):
            self.fill(np.array([west, east, ends[1], ends[0]]), colour * light)
            courses = [[(-long, sign * d), (long, sign * d)] for d in np.arange(5, wide - 1, 5)]
            self.stroke(place(courses), colour * light * 0.86)
        self.fill(np.array([eaves[0], eaves[3], ends[0]]), colour * 1.2)
        self.fill(np.array([eaves[1], eaves[2], ends[1]]), colour * 0.66)
        self.stroke([ends], colour * 1.25)
        along = self.rng.uniform(-16, 6)
        self.fill(place(_box(along + 3, -14, along + 12, -6)), colour * 0.55)
        self.fill(place(_box(along, -17, along + 6, -11)), (176, 180, 186))  # a chimney
        if self.rng.random() < 0.6:  # solar panels
            for left in range(-19, 19, 10):
                self.fill(place(_box(left, 8, left + 7, 22)), (96, 56, 36))

    def crown(self, radius: int) -> np.ndarray:
        """A tree and its shadow, as premultiplied BGRA: tufts of leaves, lit from one side."""
        side = 8 * radius  # drawn at twice the size
        fine: np.ndarray = np.zeros((side, side, 4), np.uint8)
        count = radius * radius // 2
        angle, reach = self.rng.uniform(0, 2 * np.pi, count), np.sqrt(np.linspace(1, 0, count))
        lobes = 0.85 + 0.09 * np.sin(5 * angle + radius) + 0.06 * np.sin(3 * angle)
        tufts = (reach * lobes)[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
        places = side / 2 + 2 * radius * tufts
        for x, y in (places + 1.3 * radius * SHADOW).astype(int).tolist():
            cv2.circle(fine, (x, y), 7, (8, 4, 0, 135), -1)
        fine = cv2.GaussianBlur(fine, (0, 0), 2.5)
        leaf = np.array([44, 96, 60]) * self.rng.uniform(0.85, 1.2, 3) ** (0.6, 0.6, 1.4)
        light = 1.15 - 0.45 * tufts @ SHADOW - 0.2 * reach + self.rng.normal(0, 0.14, count)
        for (x, y), gain in zip(places.astype(int).tolist(), light):
            cv2.circle(fine, (x, y), int(self.rng.integers(3, 8)), (*_scalar(leaf * gain), 255), -1)
        return cv2.resize(fine, (side // 2, side // 2), interpolation=cv2.INTER_AREA)


def _fixed(points: Any) -> np.ndarray:
    """OpenCV draws between pixels when given sixteenths."""
    return np.round(np.multiply(points, 16)).astype(np.int32)


def _scalar(colour: Any) -> list[float]:
    return np.clip(colour, 0, 255).astype(float).tolist()
