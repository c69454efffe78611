from dataclasses import replace

import numpy as np
import pytest

from forest_tables import labelled, quick
from softwood.errors import DataError
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.boundary.training import train_boundary
from softwood_training.data.splitting import folds, hold_out, units
from softwood_training.forest.training import train_forest


def splits(data, seed=0):
    return [hold_out(data, 0.2, seed), *folds(data, 5, seed)]


def repeated(distinct=100, times=4, seed=0):
    random = np.random.default_rng(seed)
    rows = random.permutation(np.arange(distinct).repeat(times))
    values = random.normal(size=(distinct, 8))
    values[random.random(values.shape) < 0.1] = np.nan
    return labelled(values[rows], random.integers(2, size=distinct)[rows]), rows


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("by", ["copies", "groups", "times"])
def test_a_split_covers_the_rows_and_keeps_together_what_belongs_together(by, seed):
    random = np.random.default_rng(seed)
    data, key = repeated(random.integers(20, 80), random.integers(2, 30), seed)
    if by != "copies":
        key = random.zipf(1.5, len(data)) % 50
        data = replace(data, **{by: key if by == "groups" else key.astype(float)})
    assert sorted(np.concatenate(hold_out(data, 0.2, seed))) == list(range(len(data)))
    for kept, held in splits(data, seed):
        assert len(kept) > 0 < len(held)
        assert not set(key[kept]) & set(key[held])
        assert by != "times" or key[kept].max() < key[held].min()


def test_copies_do_not_flatter_either_kind_of_model():
    data, _ = repeated(300)
    assert train_forest(data, None, quick(epochs=30, sparsity=0.0)).scores["error"] > 0.3
    boundary = BoundarySettings(embedding="none")
    assert train_boundary(data, None, boundary).scores["error"] > 0.3


def test_rows_that_repeat_by_nature_are_no_copies():
    random = np.random.default_rng(0)
    flags = random.integers(2, size=(400, 3))
    shops = random.normal(size=(10, 6))[random.integers(10, size=400)]
    for values, labels in [(flags, flags.sum(axis=1) % 2), (shops, random.integers(2, size=400))]:
        assert np.array_equal(units(labelled(values, labels)), np.arange(400))


def test_a_copy_is_known_by_its_numbers_and_not_by_their_bits():
    values = np.random.default_rng(0).normal(size=(100, 5))
    values[0, :2] = 0.0, np.nan
    values[1] = -0.0, -np.nan, *values[0, 2:]
    assert units(labelled(values, np.zeros(100)))[:3].tolist() == [0, 0, 2]


def test_a_class_that_one_group_has_is_always_trained_on():
    groups = np.arange(60) // 6
    data = replace(labelled(np.arange(60)[:, None], np.arange(60) == 7), groups=groups)
    assert all(7 in kept for seed in range(5) for kept, _ in splits(data, seed))


def test_few_groups_still_give_validation_rows_and_one_is_refused():
    data = labelled(np.arange(60)[:, None], np.arange(60.0))
    assert len(hold_out(replace(data, groups=np.arange(60) % 3), 0.1, 0)[1]) == 20
    for field in ("groups", "times"):
        with pytest.raises(DataError, match="all rows"):
            hold_out(replace(data, **{field: np.zeros(60, dtype=int)}), 0.2, 0)


def test_a_row_without_a_time_is_never_validated_on():
    times = np.where(np.arange(100) < 90, np.arange(100.0), np.nan)
    data = replace(labelled(times[:, None], np.arange(100.0)), times=times)
    assert sorted(hold_out(data, 0.2, 0)[1]) == list(range(70, 90))


def test_no_fold_trains_on_a_sliver_of_early_rows():
    times = np.repeat([2020.0, 2021, 2022, 2023], [3, 100, 100, 100])
    data = replace(labelled(times[:, None], times), times=times)
    assert [len(kept) for kept, _ in folds(data, 5, 0)] == [203, 103]


def test_with_groups_the_printed_score_is_that_on_new_people():
    random = np.random.default_rng(0)
    people = np.arange(100).repeat(8)
    values = np.c_[random.normal(size=(100, 6))[people], random.normal(size=800)]
    data, settings = labelled(values, random.normal(size=100)[people]), quick(epochs=30)
    assert train_forest(data, None, settings).scores["r2"] > 0.5
    assert train_forest(replace(data, groups=people), None, settings).scores["r2"] < 0.1
