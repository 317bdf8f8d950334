import numpy as np
import pytest
import torch

from torch_geometric_sagman import churn


@pytest.mark.parametrize("form", [list, np.array, torch.tensor, lambda ids: [f"n{i}" for i in ids]])
def test_nodes_are_matched_by_id(form):
    old, new = torch.tensor([0, 1, 2, 0]), torch.eye(3)[[2, 1, 0, 1]]
    found = churn(old, new, form([10, 20, 30, 40]), form([30, 50, 20, 10]))
    for ids, expected in [(found.nodes, [10, 20]), (found.added, [50]), (found.removed, [40])]:
        assert list(ids) == list(form(expected))
    assert (found.old_class.tolist(), found.new_class.tolist()) == ([0, 1], [1, 0])
    assert found.rate == 2 / 3


def test_without_ids_rows_are_nodes():
    assert churn(torch.tensor([0, 1, 2]), torch.tensor([0, 2, 2])).nodes.tolist() == [1]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ((None, None), "pass `old_ids`"),
        (([1, 2], None), "pass `old_ids`"),
        (([1, 1], [1]), "repeats the id 1"),
        (([1, 2], ["1"]), "no id in common"),
        (([1, 2], [3]), "no id in common"),
        (([1.0, 2.0], [1]), "integer or string"),
    ],
)
def test_ids_that_cannot_be_matched_are_refused(ids, message):
    with pytest.raises(ValueError, match=message):
        churn(torch.tensor([0, 1]), torch.tensor([0]), *ids)
