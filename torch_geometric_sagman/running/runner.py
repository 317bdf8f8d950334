"""The one place that calls a user's model."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from .._support.limits import is_out_of_memory
from .._support.precision import are_same_outputs
from .._support.random import get_numpy_and_python_states, seeded_draws
from ..errors import ForwardError
from .arguments import (
    ONE_GRAPH,
    Match,
    attributes_needed,
    bind,
    describe_call,
    match_arguments,
    other_matches,
    unused_edge_data,
    with_usual_names,
)
from .isolation import Isolation, check_unsharded
from .placement import Casting, castings_for, place, reference_weight
from .signature import REMEDY, parameters_of, without_parallelism

ForwardFn = Callable[[Any, Any], Any]


class Runner:
    """The clean pass settles how the model is run, and later ones follow that.

    Attributes:
        draws_at_random: The model used a random generator in the clean pass.
    """

    def __init__(self, model: Module, forward_fn: ForwardFn | None, node_type: str | None) -> None:
        check_unsharded(model)
        self._model, self._forward_fn, self._node_type = model, forward_fn, node_type
        declared = [] if forward_fn else parameters_of(model)
        self._parameters = with_usual_names(declared)
        self._takes_any_keyword = any(each.kind == each.VAR_KEYWORD for each in declared)
        self._reference, self._isolation = reference_weight(model), Isolation(model)
        self._casting: Casting | None = None
        self._left_out: tuple[str, ...] = ()
        self.draws_at_random, self.num_calls = False, 0
        self._uses_numpy_or_python = False

    def __call__(self, data: Any, *, seed: int = 0, gradients: bool = False) -> Tensor:
        """The outputs, in evaluation mode, with no trace on the model, `data` or any generator."""
        with torch.set_grad_enabled(gradients):
            if self._casting is None:
                return self.settle(data)
            with self._seed_generators(seed) if self.draws_at_random else nullcontext():
                return self._as_tensor(self._call(data, self._match(data), self._casting))

    @torch.no_grad()
    def settle(self, data: Any) -> Tensor:
        """The clean outputs. Each part of a graph may show what the earlier ones did not."""
        failure, castings = None, castings_for(data, self._reference)
        for left_out, casting in product(self._omissions(data), castings):
            self._left_out = left_out
            match = self._match(data)
            try:
                returned = self._call_and_detect_randomness(data, match, casting)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                failure = error
                continue
            outputs = self._as_tensor(returned)
            self._check_unambiguous(data, match, casting, outputs)
            self._casting = casting
            return outputs
        assert failure is not None
        if self._forward_fn is not None:
            raise failure
        raise ForwardError(
            f"`{describe_call(match)}` failed with {failure!r}. {REMEDY}"
        ) from failure

    def _seed_generators(self, seed: int) -> AbstractContextManager[Callable[[], bool]]:
        return seeded_draws(seed, numpy_and_python=self._uses_numpy_or_python)

    def _call_and_detect_randomness(self, data: Any, match: Match, casting: Casting) -> Any:
        def call_seeded() -> Any:
            with self._seed_generators(0) as has_drawn:
                returned = self._call(data, match, casting)
                self.draws_at_random |= has_drawn()
            return returned

        states = get_numpy_and_python_states()
        returned = call_seeded()
        if self._uses_numpy_or_python or states == get_numpy_and_python_states():
            return returned
        # They are not seeded while other threads run, and one of those may have used them.
        if are_same_outputs(self._as_tensor(returned), self._as_tensor(call_seeded())):
            return returned
        self._uses_numpy_or_python = self.draws_at_random = True
        return call_seeded()

    def _omissions(self, data: Any) -> Iterator[tuple[str, ...]]:
        """Layers with no `edge_dim` cannot have been trained with edge attributes."""
        yield ()
        optional = {each.name for each in self._parameters if each.default is not each.empty}
        if optional & {"edge_attr", "edge_attr_dict"} and "edge_attr" in data:
            layers = [each for each in self._model.modules() if hasattr(each, "edge_dim")]
            if layers and all(each.edge_dim is None for each in layers):
                yield "edge_attr", "edge_attr_dict"

    def _check_unambiguous(
        self, data: Any, match: Match, casting: Casting, outputs: Tensor
    ) -> None:
        others = list(
            other_matches(self._parameters, data, match, without_parallelism(self._model))
        )
        if self._takes_any_keyword:
            others += [(key, key) for key in unused_edge_data(data, match)]
        for name, key in others:
            if name in self._left_out:
                continue
            try:
                with self._seed_generators(0):
                    other = self._as_tensor(self._call(data, match | {name: key}, casting))
            except Exception as error:  # Then it was not trained that way.
                if is_out_of_memory(error):
                    raise
                continue
            is_plausible = other.shape == outputs.shape and not bool(other.isnan().any())
            if is_plausible and not torch.allclose(other.float(), outputs.float(), 1e-3, 1e-5):
                raise ValueError(
                    f"The model gives other outputs with `{name}=data.{key}` than without, and "
                    f"there is no telling how it was trained. {REMEDY}"
                )

    def _match(self, data: Any) -> Match:
        match = match_arguments(self._parameters, data)
        return {name: key for name, key in match.items() if name not in self._left_out}

    def _call(self, data: Any, match: Match, casting: Casting) -> Any:
        keys = None if self._forward_fn else attributes_needed(match)
        self.num_calls += 1
        placed = place(data, keys, self._reference, casting)
        with self._isolation() as model:
            if self._forward_fn is not None:
                return self._forward_fn(model, placed)
            num_nodes = data.num_nodes if ONE_GRAPH in match.values() else None
            args, kwargs = bind(self._parameters, match, placed, num_nodes)
            return without_parallelism(model)(*args, **kwargs)

    def _as_tensor(self, returned: Any) -> Tensor:
        outputs = outputs_of_type(returned, self._node_type)
        if not isinstance(outputs, Tensor):
            raise TypeError(f"`model` returned a {type(outputs).__name__}, not a tensor. {REMEDY}")
        outputs = outputs if torch.is_grad_enabled() else outputs.detach()
        return outputs if outputs.layout == torch.strided else outputs.to_dense()


def outputs_of_type(outputs: Any, node_type: str | None) -> Any:
    if node_type is None or not isinstance(outputs, Mapping):
        return outputs
    if outputs.get(node_type) is None:
        raise ValueError(
            f"There are no outputs for {node_type!r}, only for "
            f"{[name for name, each in outputs.items() if each is not None]}."
        )
    return outputs[node_type]
