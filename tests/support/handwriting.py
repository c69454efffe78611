"""The ten digits as pen strokes, through points whose x and y run from 0 to 1."""

import numpy as np


def _arc(x, y, across, down, start, end):
    turns = np.radians(np.linspace(start, end, 9))
    return list(zip(x + across * np.cos(turns), y - down * np.sin(turns), strict=True))


DIGITS = [
    [_arc(0.5, 0.5, 0.3, 0.5, 90, 450)],
    [[(0.52, 0), (0.48, 1)]],
    [[*_arc(0.48, 0.25, 0.26, 0.25, 160, -30), (0.22, 1), (0.85, 1)]],
    [[*_arc(0.45, 0.23, 0.27, 0.23, 150, -90), *_arc(0.45, 0.73, 0.33, 0.27, 90, -150)]],
    [[(0.5, 0), (0.15, 0.65), (0.85, 0.62)], [(0.68, 0.3), (0.58, 1)]],
    [[(0.8, 0), (0.27, 0.02), (0.24, 0.45), *_arc(0.45, 0.71, 0.3, 0.29, 110, -140)]],
    [[(0.6, 0), (0.33, 0.25), *_arc(0.52, 0.76, 0.29, 0.24, 170, 520)]],
    [[(0.2, 0.02), (0.8, 0), (0.4, 1)], [(0.35, 0.52), (0.85, 0.5)]],
    [_arc(0.5, 0.23, 0.25, 0.23, -90, 270), _arc(0.5, 0.73, 0.28, 0.27, 90, 450)],
    [[*_arc(0.48, 0.24, 0.27, 0.24, 0, 360), (0.78, 0.75), (0.6, 1), (0.25, 0.97)]],
]


def strokes(digit, size=0.9, left=0.05, top=0.05):
    return [[(left + size * x, top + size * y) for x, y in each] for each in DIGITS[digit]]
