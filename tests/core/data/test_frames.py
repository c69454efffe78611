"""Every library's column gives the same cells, however long it is and however it is chunked."""

import numpy as np
import pyarrow as pa
import pytest

from softwood.data.cells import text_of
from softwood.data.frames import cells_of, coded_cells
from ways_in import FRAMES, KINDS


@pytest.mark.parametrize("library", FRAMES)
@pytest.mark.parametrize("kind", ["word", "level", "long level", "whole", "flag", "Tokyo"])
def test_a_long_column_with_gaps_loses_nothing(library, kind):
    part = KINDS[kind].take(pa.array([1, None, 0] * 100))
    column = FRAMES[library](pa.table({"x": pa.chunked_array([part, part])}))["x"]
    expected = list(map(text_of, part.to_pylist() * 2))
    assert list(map(text_of, cells_of(column))) == expected
    assert all(cell is None for cell in cells_of(column)[1::3])
    if coded := coded_cells(column):
        assert list(map(text_of, np.take(*coded))) == expected
