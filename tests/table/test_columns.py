import numpy as np
import pytest

from flatprof.table.columns import group_ids, sort_codes


@pytest.mark.parametrize(("columns", "largest"), [(2, 3), (3, 10**4), (12, 2**31 - 1)])
def test_groups_are_numbered_in_sorted_order(columns, largest):
    codes = np.random.default_rng(0).integers(0, largest, (250, columns)).repeat(2, axis=0)
    expected = np.unique(codes, axis=0, return_inverse=True)[1]
    assert group_ids(codes.T, len(codes)).tolist() == expected.ravel().tolist()


@pytest.mark.parametrize("span", [10, 2**62])
def test_sorting_codes_is_stable(span):
    order, ordered = sort_codes(np.array([3, 1, 3, 0, 1]), span)
    assert (order.tolist(), ordered.tolist()) == ([3, 1, 4, 0, 2], [0, 1, 1, 3, 3])
