"""Random numbers that depend only on the seed, the day and a name, so that any day can be made alone."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vdiscope.simulation.plan import DAY

Array = NDArray[Any]


def generator(seed: int, name: str, day: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(name.encode()), day])


@dataclass(frozen=True)
class Noise:
    """Factors around 1 for one day, with a row a minute and `width` independent columns."""

    seed: int
    day: int
    width: int

    def drift(self, name: str, spread: float, period: int) -> Array:
        """Glides to a new random level every `period` minutes, with no step at midnight."""
        name = f"{name} every {period}"
        today = generator(self.seed, name, self.day).normal(size=(DAY // period, self.width))
        tomorrow = generator(self.seed, name, self.day + 1).normal(size=(1, self.width))
        levels = np.vstack([today, tomorrow])
        step, offset = np.divmod(np.arange(DAY), period)
        along = (offset / period)[:, None]
        factor: Array = np.exp(spread * (levels[step] * (1 - along) + levels[step + 1] * along))
        return factor

    def wobble(self, name: str, spread: float) -> Array:
        """Autocorrelated: it moves by the minute, the quarter of an hour and every two hours."""
        factor: Array = self.drift(name, spread, 1) * self.drift(name, spread, 15)
        factor *= self.drift(name, spread / 2, 120)
        return factor

    def bursts(self, name: str, per_day: float, minutes: float, spread: float) -> tuple[Array, Array]:
        """Stretches of log-normal length, with a size and a lot each: a standard normal and a uniform number.

        Both are NaN outside a stretch.
        """
        size, lot = np.full((2, DAY, self.width), np.nan)
        for day in (self.day - 1, self.day):
            rng = generator(self.seed, name, day)
            for column in rng.integers(self.width, size=rng.poisson(per_day * self.width)):
                start = (day - self.day) * DAY + rng.integers(DAY)
                rows = slice(max(start, 0), max(start + round(minutes * rng.lognormal(0, spread)), 0))
                size[rows, column], lot[rows, column] = rng.normal(), rng.random()
        return size, lot

    def blips(self, name: str, per_day: float) -> Array:
        """True in a few lone minutes."""
        return generator(self.seed, name, self.day).random((DAY, self.width)) < per_day / DAY
