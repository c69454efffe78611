import os
import subprocess
import sys

import numpy as np
import pytest

from softwood.boundary.trees import squared_distance, unit_length
from softwood.simd import LANES

PRINT_DISTANCES = """
import numpy as np
from softwood.boundary.trees import squared_distance
a = np.random.default_rng(0).normal(size=(50, 789)).astype(np.float32)
print([squared_distance(a, 0, a, row).hex() for row in range(50)])
"""


@pytest.mark.parametrize("width", [1, 2, 15, 16, 17, 32, 100, 784])
def test_the_sum_has_the_documented_order_to_the_last_bit(width):
    a, b = np.random.default_rng(width).normal(size=(2, 20, width)).astype(np.float32)
    for row, squares in enumerate((a - b[::-1]) ** 2):
        whole = width // LANES * LANES
        sums = sum(squares[:whole].reshape(-1, LANES), np.zeros(LANES, np.float32))
        while len(sums) > 1:
            sums = sums[: len(sums) // 2] + sums[len(sums) // 2 :]
        assert squared_distance(a, row, b, 19 - row) == sum(squares[whole:], sums[0])


def test_code_for_a_processor_without_wide_registers_gives_the_same_bits(tmp_path):
    generic = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", PRINT_DISTANCES]
    there = subprocess.run(command, env=generic, capture_output=True, text=True, check=True)
    a = np.random.default_rng(0).normal(size=(50, 789)).astype(np.float32)
    assert there.stdout.strip() == str([squared_distance(a, 0, a, row).hex() for row in range(50)])


def test_unit_length_leaves_a_zero_vector_alone():
    scaled = unit_length(np.array([[3, 4], [0, 0]], np.float32))
    np.testing.assert_allclose(scaled, [[0.6, 0.8], [0, 0]])
