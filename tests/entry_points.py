"""Every public way to use a model on a graph, each with a check of what must always hold."""

import pytorch_lightning
import torch
from torch_geometric.loader import DataLoader

import torch_geometric_sagman as sagman

from .running import run_model
from .training import trainer


class Wrapped(pytorch_lightning.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def training_step(self, batch): ...

    def configure_optimizers(self): ...


def use_everything(model, data, folder):
    before, state = data.clone(), {k: v.clone() for k, v in model.state_dict().items()}
    quiet, n = {"progress": False}, data.num_nodes
    result, logits = sagman.analyze(model, data, **quiet), run_model(model, data)
    for score in (result.score, result.flip_probability, result.spectral_score):
        assert score.shape == (n,)
        assert score.isfinite().all()
    stored = sagman.ManifoldTransform(**quiet)(data)
    assert torch.equal(
        sagman.analyze_outputs(logits, stored, **quiet).spectral_score, result.spectral_score
    )
    callback = sagman.SAGMANCallback(stored, forward_fn=lambda m, d: run_model(m.model, d), **quiet)
    trainer(folder, [callback], max_epochs=0).fit(Wrapped(model), DataLoader([0]))
    assert torch.equal(sagman.StabilityResult.load(callback.result_path).score, result.score)
    assert sagman.spectral_embedding(data, 4, **quiet).isfinite().all()

    removal = sagman.RandomEdgeRemoval(rate=0.6)
    risk = sagman.estimate_risk(model, data, removal, passes=4, **quiet)
    assert ((risk.flip_interval >= 0) & (risk.flip_interval <= 1)).all()
    assert risk.kld_interval.isfinite().all()
    # A cached layer that kept the clean graph would make this zero.
    assert risk.expected_kld.max() > 0
    assert sagman.kld_stability(logits, run_model(model, removal(data))) > 0
    if n >= 5:
        evaluation = sagman.evaluate(model, data, draws=1, result=result, **quiet)
        assert -1 <= evaluation.rho["score"].value <= 1

    targets = result.most_unstable(k=2)
    for attack in (sagman.nettack, sagman.fga):
        outcome = attack(model, data, targets, budget=1, **quiet)
        attacked = run_model(model, outcome.flips[0].apply(data))
        right = attacked[targets[0]].argmax() == data.y[targets[0]]
        assert outcome.success[0] == (outcome.correct_before[0] and not right)
    plan = sagman.plan_review(result, data.y, torch.arange(n // 2), budget=1)
    assert plan.error_probability.isfinite().all()
    (cause,) = sagman.counterfactuals(model, data, targets[0], max_edges=2, **quiet)
    assert run_model(model, cause.apply(data))[targets[0]].argmax() == cause.prediction_after
    assert sagman.compare(model, model, data, passes=2, **quiet).passed
    assert sagman.StabilityLoss()(model, data).isfinite()
    for source in (model, None):
        enhance = sagman.InterClusterEdgeEnhance(source, **quiet)
        assert torch.equal(enhance.undo(enhance(stored)).edge_index, data.edge_index)

    study = sagman.study_retraining([model, model], data, **quiet)
    assert study.summary["disagreement"] == 0
    for by in ("pagerank", "degree", "clustering", "core", "class"):
        assert sagman.breakdown(result.score, data, by).size.sum() == n

    torch.testing.assert_close(data.to_dict(), before.to_dict(), rtol=0, atol=0)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
