"""Match the parameters of `forward` to the attributes of a graph."""

import re
from collections.abc import Container, Iterator
from inspect import Parameter
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..graphs.adjacency import ADJACENCY_KEYS
from ..graphs.relation import weight_key
from .signature import REMEDY, is_variadic

# For each parameter that is passed, the name of its attribute, or one of these.
Match = dict[str, str]
WHOLE_GRAPH, ONE_GRAPH = "<data>", "<a batch vector of zeros>"

_EDGE_DATA = ("edge_weight", "edge_attr")
# A model may take these for its loss, and then must not see them when it predicts.
_FOR_TRAINING = re.compile(r"^(y|labels?|(edge_)?label|(train|val|test)_\w+|mask|batch_size)$")


def with_usual_names(parameters: list[Parameter]) -> list[Parameter]:
    """A bare `*args` is taken for the usual three arguments."""
    named = [each for each in parameters if not is_variadic(each)]
    kinds = {each.kind for each in parameters}
    if Parameter.VAR_POSITIONAL in kinds:
        usual = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in ("x", "edge_index")]
        usual.append(Parameter("third_argument", Parameter.POSITIONAL_ONLY, default=None))
        positional = [each for each in named if each.kind != Parameter.KEYWORD_ONLY]
        return positional + usual[len(positional) :] + named[len(positional) :]
    return named


def match_arguments(parameters: list[Parameter], data: Any) -> Match:
    """By name. Only a required parameter is ever filled by its position."""
    keys, match = set(data.keys()), {}
    adjacency = next((key for key in ADJACENCY_KEYS if key in keys), "edge_index")
    required = [each.name for each in parameters if each.default is each.empty]
    names = [_attribute_name(each.name, data) for each in parameters]
    takes_graph = len(required) <= 1 and not set(names) & set(ADJACENCY_KEYS)
    by_position = [WHOLE_GRAPH] if takes_graph else ["x", adjacency]
    aliases = {"data": WHOLE_GRAPH, "input": "x", "edge_index": adjacency}
    aliases |= dict.fromkeys(("adj_t", "adj"), "adj_t" if "adj_t" in keys else adjacency)

    for position, (parameter, name) in enumerate(zip(parameters, names, strict=True)):
        is_required = parameter.name in required
        if name == "batch" and takes_graph and is_required:
            key = WHOLE_GRAPH
        elif name in keys and name != "data" and (is_required or not _FOR_TRAINING.match(name)):
            key = name
        elif name in aliases:
            key = aliases[name]
        elif not is_required:
            continue
        elif name == "edge_weight" and not isinstance(data, HeteroData):
            key = weight_key(data) or name
        elif name in ("x", *_EDGE_DATA):
            key = name
        elif name == "batch" and not isinstance(data, HeteroData):
            key = ONE_GRAPH
        elif position < len(by_position):
            key = by_position[position]
        else:
            raise TypeError(f"`model.forward` needs `{name}`, which `data` lacks. {REMEDY}")
        match[parameter.name] = key
    return match


def other_matches(
    parameters: list[Parameter], data: Any, match: Match, model: Any
) -> Iterator[tuple[str, str]]:
    """Optional parameters and attributes that training may or may not have put together."""
    keys = set(data.keys())
    unfilled = [each for each in parameters if each.name not in match and each.default is None]
    third = parameters[2].name if len(parameters) > 2 else None
    for parameter in unfilled:
        name = _attribute_name(parameter.name, data)
        if name in keys and name != "batch_size":
            yield parameter.name, name
        # PyG's own models say which of the two they use.
        elif name in _EDGE_DATA and not getattr(model, f"supports_{name}", True):
            continue
        elif name == "edge_weight" and not isinstance(data, HeteroData):
            if key := weight_key(data):
                yield parameter.name, key
        elif name in _EDGE_DATA or parameter.name == third:
            yield from ((parameter.name, key) for key in unused_edge_data(data, match))


def unused_edge_data(data: Any, match: Match) -> list[str]:
    return [key for key in _EDGE_DATA if key in data and key not in match.values()]


def attributes_needed(match: Match) -> Container[str] | None:
    """`None` for all."""
    return None if WHOLE_GRAPH in match.values() else {*match.values(), "num_nodes"}


def bind(
    parameters: list[Parameter], match: Match, data: Any, num_nodes: int | None
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments for one call: by position as far as they must or can be."""
    values = {name: _value_of(key, data, num_nodes) for name, key in match.items()}
    positional = [each for each in parameters if each.kind != Parameter.KEYWORD_ONLY]
    passed = [each.name in values for each in positional]
    count = [*passed, False].index(False)
    # Defaults have to fill the gaps before a parameter that cannot be named.
    for at, each in enumerate(positional):
        if passed[at] and each.kind == Parameter.POSITIONAL_ONLY:
            count = max(count, at + 1)
    return [values.pop(each.name, each.default) for each in positional[:count]], values


def describe_call(match: Match) -> str:
    sources = {WHOLE_GRAPH: "data", ONE_GRAPH: "zeros"}
    passed = (f"{name}={sources.get(key) or 'data.' + key}" for name, key in match.items())
    return f"model({', '.join(passed)})"


def _attribute_name(parameter: str, data: Any) -> str:
    return parameter.removesuffix("_dict") if isinstance(data, HeteroData) else parameter


def _value_of(key: str, data: Any, num_nodes: int | None) -> Any:
    """The attributes of a `HeteroData` are dicts by type."""
    if key == WHOLE_GRAPH:
        return data
    if key == ONE_GRAPH:
        tensors = [each for each in data.to_dict().values() if isinstance(each, Tensor)]
        return torch.zeros(
            num_nodes or 0, dtype=torch.long, device=tensors[0].device if tensors else None
        )
    if isinstance(data, HeteroData):
        return data.collect(key, allow_empty=True) or getattr(data, key, None)
    return data.stores[0].get(key)
