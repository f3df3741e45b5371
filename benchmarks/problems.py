"""Regression problems with a known central subspace: links x responses x predictors x sizes."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

# Functions of the latent predictors u, by the number of directions that they use.
LINKS = {
    1: {
        "line": lambda u: u[0],
        "sigmoid": lambda u: np.tanh(2 * u[0]),
        "growth": lambda u: np.exp(0.8 * np.clip(u[0], -4, 4)),
        "wave": lambda u: np.sin(2 * u[0]),
        "vee": lambda u: np.abs(u[0]),
        "bell": lambda u: np.exp(-(u[0] ** 2)),
        "hinge": lambda u: np.maximum(u[0] - 0.3, 0),
        "stair": lambda u: 0.3 * u[0] + (u[0] > 0.4),
    },
    2: {
        "radius": lambda u: np.hypot(u[0], u[1]),
        "maximum": lambda u: np.maximum(u[0], u[1]) + 0.5 * np.abs(u[1]),
        "gate": lambda u: u[0] * expit(3 * u[1]),
        "additive": lambda u: np.sin(1.5 * u[0]) + np.log1p(u[1] ** 2),
        "saddle": lambda u: np.tanh(u[0] * u[1]),
        "tilt": lambda u: u[0] * np.exp(0.6 * np.clip(u[1], -3, 3)),
        "ridge": lambda u: np.sin(u[0] + 0.5 * u[1] ** 2),
    },
    3: {
        "mixed": lambda u: u[0] * u[1] + 2 * np.tanh(u[2]),
        "sum": lambda u: np.abs(u[0]) + np.sin(1.5 * u[1]) + np.cos(1.5 * u[2]),
    },
    4: {"pairs": lambda u: u[0] * u[1] + np.abs(u[2]) * 1.5 + np.sin(1.5 * u[3])},
}


def draw_contaminated_noise(rng, n):
    return rng.normal(size=n) * np.where(rng.random(n) < 0.03, 50, 1)


def draw_skewed_noise(rng, amount):
    """Draw noise of mean 0 and variance 1 whose skewness follows `amount`."""
    lean = np.tanh(2 * amount)
    normal, skewed = rng.normal(size=len(lean)), rng.exponential(size=len(lean)) - 1
    return lean * skewed + np.sqrt(1 - lean**2) * normal


# name -> (extra directions, response from a signal m, noise level s, extra direction v, generator)
RESPONSES = {
    "normal": (0, lambda m, s, v, r: m + s * r.normal(size=len(m))),
    "t3": (0, lambda m, s, v, r: m + 0.7 * s * r.standard_t(3, len(m))),
    "cauchy": (0, lambda m, s, v, r: m + 0.4 * s * r.standard_cauchy(len(m))),
    "exponential": (0, lambda m, s, v, r: m + s * r.exponential(size=len(m))),
    "uniform": (0, lambda m, s, v, r: m + s * r.uniform(-1.7, 1.7, len(m))),
    "outliers": (0, lambda m, s, v, r: m + s * draw_contaminated_noise(r, len(m))),
    "lognormal": (0, lambda m, s, v, r: np.exp(m + s * r.normal(size=len(m)))),
    "gamma": (0, lambda m, s, v, r: r.gamma(s**-2, np.exp(m))),
    "noise-free": (0, lambda m, s, v, r: m),
    "counts": (0, lambda m, s, v, r: r.poisson(np.exp(0.6 * np.clip(m, -4, 4)) / (2 * s * s))),
    "censored": (0, lambda m, s, v, r: np.maximum(m + s * r.normal(size=len(m)), 0)),
    "binary": (0, lambda m, s, v, r: 1.0 * (m + 0.4 * s * r.logistic(size=len(m)) > 0)),
    "rating": (
        0,
        lambda m, s, v, r: np.digitize(m + s * r.normal(size=len(m)), [-1, -0.3, 0.3, 1]),
    ),
    "two modes": (
        0,
        lambda m, s, v, r: (m + 1) * r.choice([-1, 1], len(m)) + s * r.normal(size=len(m)),
    ),
    "spread": (
        1,
        lambda m, s, v, r: m + s * np.exp(0.6 * np.clip(v, -3, 3)) * r.normal(size=len(m)),
    ),
    "shape": (1, lambda m, s, v, r: 0.3 * m + 0.3 * s * draw_skewed_noise(r, v)),
    "zeros": (
        1,
        lambda m, s, v, r: (r.random(len(m)) < expit(2 * v)) * r.gamma(s**-2, np.exp(m / 2)),
    ),
    "classes": (
        1,
        lambda m, s, v, r: np.argmax([m, v, 0 * m] + 0.6 * s * r.gumbel(size=(3, len(m))), 0),
    ),
}


def draw_curved_predictors(rng, n, p):
    z = rng.normal(size=(n, p))
    z[:, -1] = np.abs(z[:, 0]) + 0.4 * z[:, -1]
    z[:, -2] = z[:, 0] * z[:, 1] * 0.7 + z[:, -2] * 0.7 if p > 3 else z[:, -2]
    return z


def draw_binary_predictors(rng, n, p):
    z = rng.normal(size=(n, p))
    z[:, p // 2 :] = z[:, p // 2 :] > 0.5
    z[:, 0] += z[:, -1]
    return z


PREDICTORS = {
    "normal": lambda r, n, p: r.normal(size=(n, p)),
    "uniform": lambda r, n, p: r.random((n, p)),
    "t4": lambda r, n, p: r.normal(size=(n, p)) / np.sqrt(r.chisquare(4, (n, 1))),
    "lognormal": lambda r, n, p: r.lognormal(0, 0.6, (n, p)),
    "clustered": lambda r, n, p: (
        r.normal(size=(n, p)) + 1.5 * r.normal(size=(4, p))[r.integers(4, size=n)]
    ),
    "binary": draw_binary_predictors,
    "curved": draw_curved_predictors,
}


@dataclass(frozen=True)
class Problem:
    link: str
    response: str
    predictors: str
    n: int
    p: int
    noise: float
    seed: int

    @property
    def dimension(self):
        return 0 if self.link == "none" else self.used + RESPONSES[self.response][0]

    @property
    def used(self):
        """The number of directions in the link."""
        return next((d for d, links in LINKS.items() if self.link in links), 0)

    def draw(self, mixed=True):
        """Return X, y and a (d, p) basis of the central subspace; `mixed` maps X linearly."""
        rng = np.random.default_rng(self.seed)
        z = PREDICTORS[self.predictors](rng, self.n, self.p)
        z = (z - z.mean(axis=0)) / z.std(axis=0)
        if self.link == "none":
            signal, spare = rng.normal(size=self.n), rng.normal(size=self.n)
        else:
            signal = LINKS[self.used][self.link](z.T)
            signal, spare = (signal - np.median(signal)) / signal.std(), z[:, self.used]
        y = RESPONSES[self.response][1](signal, self.noise, spare, rng).astype(float)
        mixing = rng.normal(size=(self.p, self.p)) if mixed else np.eye(self.p)
        return z @ mixing, y, np.linalg.inv(mixing).T[: self.dimension]


def random_problem(seed, sizes=((200, 6), (300, 10), (500, 5), (500, 10), (600, 20), (1000, 12))):
    """Draw every feature of a problem at random."""
    rng = np.random.default_rng([seed, 1])
    d = rng.choice([0, 1, 2, 3, 4], p=[0.08, 0.47, 0.34, 0.09, 0.02])
    link = str(rng.choice(list(LINKS[d]))) if d else "none"
    response = list(RESPONSES)[seed % len(RESPONSES)]
    n, p = sizes[rng.integers(len(sizes))]
    noise = float(rng.choice([0.2, 0.4, 0.7]))
    return Problem(link, response, str(rng.choice(list(PREDICTORS))), n, max(p, d + 2), noise, seed)


def _run_piston(mass, area, volume, spring, pressure, ambient, gas):
    force = pressure * area + 19.62 * mass - spring * volume / area
    energy = pressure * volume * ambient / gas
    swept = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * energy) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * energy / swept**2))


def _run_borehole(radius, influence, upper, upper_head, lower, lower_head, length, conductivity):
    log_ratio = np.log(influence / radius)
    resistance = 1 + 2 * length * upper / (log_ratio * radius**2 * conductivity) + upper / lower
    return 2 * np.pi * upper * (upper_head - lower_head) / (log_ratio * resistance)


def _run_wing(area, fuel, aspect, sweep, pressure, taper, thickness, load, weight, paint):
    cosine = np.cos(np.radians(sweep))
    shape = (aspect / cosine**2) ** 0.6 * taper**0.04 * (100 * thickness / cosine) ** -0.3
    size = area**0.758 * fuel**0.0035 * pressure**0.006 * (load * weight) ** 0.49
    return 0.036 * shape * size + area * paint


# Noise-free test functions of computer experiments: name -> (function, lower and upper inputs)
SIMULATORS = {
    "piston": (
        _run_piston,
        [30, 0.005, 0.002, 1_000, 90_000, 290, 340],
        [60, 0.02, 0.01, 5_000, 110_000, 296, 360],
    ),
    "borehole": (
        _run_borehole,
        [0.05, 100, 63_070, 990, 63.1, 700, 1_120, 9_855],
        [0.15, 50_000, 115_600, 1_110, 116, 820, 1_680, 12_045],
    ),
    "wing weight": (
        _run_wing,
        [150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1_700, 0.025],
        [200, 300, 10, 10, 45, 1, 0.18, 6, 2_500, 0.08],
    ),
}


def draw_simulator(name, n, seed):
    """Return uniform inputs of a simulator and its outputs."""
    function, low, high = SIMULATORS[name]
    X = np.random.default_rng(seed).uniform(low, high, (n, len(low)))
    return X, function(*X.T)
