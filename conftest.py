import os

import pytest
import torch

if "PYTEST_XDIST_WORKER" in os.environ:
    # The workers already fill the cores.
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _names_for_docstring_examples(doctest_namespace: dict[str, object]) -> None:
    doctest_namespace["torch"] = torch
