import pytest
import torch

from torch_geometric_sagman import analyze_outputs

BACKENDS = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul


def settings():
    """Also what each backend does under another general setting, which shows if it follows it."""
    general, found = torch.backends.fp32_precision, []
    for value in ("ieee", "tf32", general):
        torch.backends.fp32_precision = value
        found.append([backend.fp32_precision for backend in BACKENDS])
    return found


@pytest.mark.parametrize(
    "choose",
    [
        lambda: setattr(BACKENDS[0], "fp32_precision", "tf32"),
        lambda: setattr(BACKENDS[0], "allow_tf32", True),
        lambda: setattr(BACKENDS[1], "fp32_precision", "bf16"),
        lambda: setattr(torch.backends, "fp32_precision", "tf32"),
        lambda: torch.set_float32_matmul_precision("medium"),
    ],
)
def test_reduced_precision_is_suspended_and_restored_exactly(logits, data, choose, monkeypatch):
    seen, eigh = set(), torch.linalg.eigh

    def spy(*arguments):
        seen.update(backend.fp32_precision for backend in BACKENDS)
        return eigh(*arguments)

    monkeypatch.setattr(torch.linalg, "eigh", spy)
    try:
        choose()
        before = settings()
        analyze_outputs(logits, data)
        assert settings() == before
        assert seen == {"ieee"}
    finally:
        torch.set_float32_matmul_precision("highest")
        for each in (torch.backends, *BACKENDS):
            each.fp32_precision = "none"
