"""Read the user's names for nodes and classes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

Names: TypeAlias = Iterable[Any] | None
# Or a dict of them by node type.
TypedNames: TypeAlias = Names | Mapping[str, Iterable[Any]]


@dataclass(frozen=True)
class Naming:
    """The names that were given, by node type. A plain list is under the type that is scored."""

    nodes: dict[Any, list[str]] = field(default_factory=dict)
    classes: list[str] | None = None
    features: dict[Any, list[str]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, nodes: TypedNames, classes: Names, features: TypedNames, node_type: str | None
    ) -> "Naming":
        return cls(
            _by_type("node_names", nodes, node_type),
            read_names("class_names", classes, 0, exact=False),
            _by_type("feature_names", features, node_type),
        )

    def check(self, nodes: Mapping[Any, int], features: Mapping[Any, int]) -> None:
        """Given the number of nodes and of features of each type."""
        for argument, names, counts in [
            ("node_names", self.nodes, nodes),
            ("feature_names", self.features, features),
        ]:
            for node_type, listed in names.items():
                if counts and node_type not in counts:
                    form = "a list" if None in counts else f"a dict with keys from {list(counts)}"
                    raise ValueError(f"`{argument}` must be {form}.")
                read_names(argument, listed, counts.get(node_type, len(listed)), exact=True)

    def over(self, other: "Naming") -> "Naming":
        return Naming(
            other.nodes | self.nodes, self.classes or other.classes, other.features | self.features
        )

    def node(self, node_type: str | None, number: int, first: int = 0) -> str:
        """`first` is the place among the names of its graph's node 0."""
        if node_type in self.nodes:
            return self.nodes[node_type][first + number]
        return f"{node_type} {number}" if node_type else str(number)

    def feature(self, node_type: str | None, column: int) -> str:
        return (
            self.features[node_type][column] if node_type in self.features else f"feature {column}"
        )


def _by_type(argument: str, names: TypedNames, node_type: str | None) -> dict[Any, list[str]]:
    given = names if isinstance(names, Mapping) else {node_type: names}
    listed = {key: read_names(argument, each, 0, exact=False) for key, each in given.items()}
    return {key: each for key, each in listed.items() if each is not None}


def read_names(argument: str, names: Names, count: int, exact: bool) -> list[str] | None:
    if names is None:
        return None
    if isinstance(names, str | dict | set) or not isinstance(names, Iterable):
        raise TypeError(f"`{argument}` must be a list in the order of the ids.")
    listed = [str(name) for name in (names.tolist() if hasattr(names, "tolist") else names)]
    if len(listed) < count or (exact and len(listed) > count):
        raise ValueError(f"`{argument}` must hold {count} names, got {len(listed)}.")
    return listed
