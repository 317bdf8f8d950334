import math
import os
from argparse import Namespace
from functools import partial

import numpy as np
import pytest
import torch
from lightning.fabric.utilities import AttributeDict
from torch_geometric.nn import GCN
from torch_geometric.utils import to_torch_csr_tensor

from torch_geometric_sagman import Predictor, linear_cka, prediction_disagreement, study_retraining


def untrained(seed, width=8, depth=2):
    """Its weights come from the global generator, which the study must seed."""
    return GCN(12, width, depth, 3)


def seeded(seed, **settings):
    torch.manual_seed(seed)
    return untrained(seed, **settings)


class Interrupted:
    def __init__(self, after=math.inf):
        self.after, self.calls = after, []

    def __call__(self, seed, width=8):
        if len(self.calls) >= self.after:
            raise KeyboardInterrupt
        self.calls.append((seed, width))
        return untrained(seed, width)


def test_a_study_measures_the_models_of_its_seeds(data):
    models, mask = [seeded(seed) for seed in range(3)], torch.arange(100)
    outputs = torch.stack([model(data.x, data.edge_index) for model in models]).detach()
    state = torch.get_rng_state()
    study = study_retraining(untrained, data, runs=3, mask=mask)
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(study.outputs, outputs.log_softmax(dim=2))
    assert study.summary["disagreement"] == pytest.approx(prediction_disagreement(outputs[:, :100]))
    right = (outputs.argmax(dim=2) == data.y)[:, :100]
    assert study.summary["accuracy"] == pytest.approx(right.double().mean())
    first = [model.convs[0](data.x, data.edge_index)[:100] for model in models]
    expected = {"convs.0": linear_cka(first), "convs.1": linear_cka(list(outputs[:, :100]))}
    assert study.cka == pytest.approx({k: float(v) for k, v in expected.items()}, rel=1e-5)


def test_one_setting_varies_at_a_time(data):
    study = study_retraining(untrained, data, runs=2, vary={"width": [4, 16], "depth": [3]})
    assert list(study.variants) == [("width", 4), ("width", 16), ("depth", 3)]
    deeper = study_retraining(partial(untrained, depth=3), data, runs=2)
    assert torch.equal(study.variants["depth", 3].outputs, deeper.outputs)
    assert "width=16" in repr(study)


def test_an_interrupted_study_resumes(data, tmp_path):
    study = partial(study_retraining, data=data, runs=3, vary={"width": [4]})
    with pytest.raises(KeyboardInterrupt):
        study(Interrupted(after=4), folder=tmp_path)
    resumed = study(train := Interrupted(), folder=tmp_path)
    assert train.calls == [(2, 8), (0, 4), (1, 4), (2, 4)]
    assert repr(resumed) == repr(study(Interrupted()))


def test_a_folder_of_another_study_is_refused(data, tmp_path):
    study_retraining(partial(untrained, width=4), data, runs=2, folder=tmp_path)
    with pytest.raises(ValueError, match="new `folder`"):
        study_retraining(partial(untrained, width=5), data, runs=2, folder=tmp_path)
    data.x = data.x + 1
    with pytest.raises(ValueError, match="new `folder`"):
        study_retraining(partial(untrained, width=4), data, runs=2, folder=tmp_path)


def test_checkpoints_in_every_form(data, tmp_path):
    torch.save(seeded(0).state_dict(), tmp_path / "plain.pt")
    torch.save({"state_dict": seeded(1).state_dict(), "epoch": 3}, tmp_path / "lightning.ckpt")
    forms = [tmp_path / "plain.pt", f"{tmp_path}/lightning.ckpt", seeded(2).state_dict(), seeded(3)]
    study = study_retraining(forms, data, model=(template := seeded(9)))
    assert torch.equal(study.outputs, study_retraining(untrained, data, runs=4).outputs)
    torch.testing.assert_close(template.state_dict(), seeded(9).state_dict())


def test_outputs_and_no_labels_are_enough(data):
    del data.y
    study = study_retraining(lambda seed: data.x[:, seed : seed + 3], data, runs=2)
    assert study.summary["disagreement"] > 0
    assert math.isnan(study.summary["when wrong"])
    assert "accuracy" not in repr(study)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"runs": 1}, "`runs`"),
        ({"vary": {"widht": [4]}}, "widht"),
        ({"vary": {"width": 4}}, "list of values"),
        ({"source": ["a.pt", "b.pt"]}, "`model`"),
        ({"source": "a.pt"}, "at least 2"),
        ({"source": lambda seed: None}, "must return"),
        ({"source": untrained, "layers": ["conv1"]}, "convs.0"),
    ],
)
def test_mistakes_are_named(data, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        study_retraining(**{"source": Interrupted(after=0), "data": data} | arguments)


@pytest.mark.parametrize("change", ["function", "labels", "direction", "seed"])
def test_another_studys_runs_are_never_returned(data, tmp_path, change):
    def fitted(seed):
        model = seeded(0 if "seed" in changes else seed)
        rate = 0.2 if "function" in changes else 0.1
        torch.nn.functional.cross_entropy(model(data.x, data.edge_index), data.y).backward()
        torch.optim.Adam(model.parameters(), rate).step()
        return model

    changes = []
    first = study_retraining(lambda seed: fitted(seed), data, runs=3, folder=tmp_path)
    again = study_retraining(lambda seed: fitted(seed), data, runs=3, folder=tmp_path)
    assert torch.equal(first.outputs, again.outputs)
    kept = {path: path.read_bytes() for path in tmp_path.iterdir()}
    changes.append(change)
    if change == "labels":
        data.y = data.y.flip(0)
    if change == "direction":
        data.edge_index = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    with pytest.raises(ValueError, match="new `folder`"):
        study_retraining(lambda seed: fitted(seed), data, runs=4, folder=tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == kept


def test_a_training_that_does_not_repeat_resumes_only_if_it_is_unchanged(data, tmp_path):
    def training(shift):
        def train(seed):
            return data.x[:, :3] + shift + torch.from_numpy(luck.normal(size=(300, 3)))

        return train

    luck = np.random.default_rng(0)
    first = study_retraining(training(0.0), data, runs=2, folder=tmp_path)
    longer = study_retraining(training(0.0), data, runs=3, folder=tmp_path)
    assert torch.equal(longer.outputs[:2], first.outputs)
    with pytest.raises(ValueError, match="new `folder`"):
        study_retraining(training(0.01), data, runs=3, folder=tmp_path)


def test_checkpoints_may_hold_any_hyperparameters_and_run_no_code(data, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "sprung"),)

    class Subtler:
        def __reduce__(self):
            return torch.save, (1, str(tmp_path / "sprung"))

    def save(seed, *objects):
        path = tmp_path / f"epoch=[{seed}]::a.ckpt"
        torch.save({"state_dict": seeded(seed).state_dict(), "hyper_parameters": objects}, path)
        return path

    usual = Namespace(lr=0.1, root=tmp_path), np.arange(3), AttributeDict(width=8), GCN
    study = study_retraining([save(0, *usual), save(1, Subtler())], data, model=seeded(9))
    assert torch.equal(study.outputs, study_retraining(untrained, data, runs=2).outputs)
    with pytest.raises(ValueError, match="without running code"):
        study_retraining([save(0, Trap()), save(1)], data, model=seeded(9))
    assert not (tmp_path / "sprung").exists()


def test_a_template_may_keep_a_sparse_matrix_or_an_activation(data):
    data.adj_t = to_torch_csr_tensor(data.pop("edge_index"), size=300)
    template = GCN(12, 8, 2, 3, cached=True)
    template.last = template(data.x, data.adj_t)
    study = study_retraining([seeded(seed).state_dict() for seed in (0, 1)], data, model=template)
    assert torch.equal(study.outputs, study_retraining(untrained, data, runs=2).outputs)


@pytest.mark.parametrize("device", ["idle GPU", "second GPU", "MPS"])
def test_every_accelerator_is_seeded_and_restored(data, monkeypatch, device):
    state, seen = [torch.initial_seed()], []
    own = state[0]

    def set_state(value):
        state[0] = value

    if device == "MPS":
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
        backend, suffix = torch.mps, ""
    else:
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: device == "second GPU")
        backend, suffix = torch.cuda, "_all"
    monkeypatch.setattr(backend, f"get_rng_state{suffix}", lambda: state[0])
    monkeypatch.setattr(backend, f"set_rng_state{suffix}", set_state)
    monkeypatch.setattr(backend, f"manual_seed{suffix}", set_state)
    study_retraining(lambda seed: seen.append(state[0]) or data.x[:, :3], data, runs=3)
    assert (seen, state) == ([0, 1, 2], [own])


def test_runs_with_different_thresholds_are_refused(data):
    model = GCN(12, 8, 2, 3)
    options = {"forward_fn": lambda model, graph: model(graph.x, graph.edge_index)[:, :2]}
    runs = [Predictor(model, threshold=threshold, **options) for threshold in (0.2, 0.5)]
    with pytest.raises(ValueError, match="different thresholds"):
        study_retraining(runs, data)
