"""Say once how a model is run and read."""

from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from torch import Tensor
from torch.nn import Module
from typing_extensions import Unpack

from ..graphs.levels import check_level
from ..tasks.base import Level
from ..tasks.reading import Reading, ReadingOptions
from .parts import Loader, check_rereadable
from .runner import ForwardFn, Runner


class OutputOptions(ReadingOptions, total=False):
    """The keywords of `Predictor` that also apply to outputs alone."""

    task_level: Level | None
    node_type: str | None


class ModelOptions(OutputOptions, total=False):
    """The keywords of `Predictor`, which every function that takes a model takes too."""

    forward_fn: ForwardFn | None
    loader: Loader | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Predictor(Reading):
    """A model, with how to run it and how to read its outputs. It goes wherever a model does.

    Every function that takes a model takes these keywords too, as a shorthand for making one.
    What is left out is inferred from the clean outputs and `data.y`, or refused if ambiguous.

    Args:
        model: It is called by the signature of `forward`, and is never changed.
        return_type: `"raw"`, `"log_probs"` or `"probs"` for a classifier, or `"regression"`,
            `"embedding"` or `"top_k"`.
        multilabel: Each column is a yes-or-no label of its own.
        threshold: The probability above which a binary classifier says yes. For labels, one or
            one for each. By default 0.5.
        tolerance: The move beyond which a regression value or an embedding counts as changed, in
            the outputs' units. By default a quarter of their standard deviation over the rows.
            For lists, a Jaccard distance, by default 0.5.
        task_level: What an output row stands for: a `"node"`, an `"edge"` of `edge_label_index`,
            or a `"graph"`. Unset, it follows from the number of rows.
        node_type: For a `HeteroData`, the type of the nodes to score.
        forward_fn: Called as `forward_fn(model, data)` for any other way to run the model.
        loader: For a graph too large for one forward pass, a PyG loader over all of its nodes or
            links, such as `NeighborLoader`. The model then runs on its batches.
    """

    model: Module = field(kw_only=False, repr=False)
    task_level: Level | None = None
    node_type: str | None = None
    forward_fn: ForwardFn | None = None
    loader: Loader | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.model, Module):
            raise TypeError(
                f"`model` must be a torch.nn.Module, got {type(self.model).__name__}. "
                "For outputs that are already computed, use `analyze_outputs`."
            )
        check_level(self.task_level)
        check_rereadable(self.loader)

    @classmethod
    def of(cls, model: "Model", **options: Unpack[ModelOptions]) -> "Predictor":
        """Keywords that are set replace those of a predictor."""
        given: dict[str, Any] = {name: each for name, each in options.items() if each is not None}
        return replace(model, **given) if isinstance(model, Predictor) else cls(model, **options)

    def __call__(self, data: Any) -> Tensor:
        """The model's outputs on one whole graph, as the features of this package get them."""
        return self.runner()(data)

    def runner(self) -> Runner:
        return Runner(self.model, self.forward_fn, self.node_type)


Model: TypeAlias = Module | Predictor


def reading_of(options: Any) -> Reading:
    return Reading(**{name: options.get(name) for name in ReadingOptions.__annotations__})


def check_options(options: ModelOptions) -> None:
    """For keywords that arrive before their model."""
    Predictor(Module(), **options)
