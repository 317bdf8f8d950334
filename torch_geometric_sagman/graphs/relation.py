"""One set of edges, validated once, and copies of it with other edges."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from .._support.checks import check_finite, check_tensor
from ..linalg.indexing import count_of, order_by, starts_of
from .adjacency import ADJACENCY_KEYS, Edges, Size, matrix_shape, read_adjacency, write_adjacency
from .attributes import edge_attribute_keys, take, with_typical
from .normalization import Normalization, find_normalization
from .pairs import Pairs

# The new attributes of a store. `None` deletes one.
Changes = dict[str, Any]


class Relation:
    """The edges in `store`, from `size[0]` sources to `size[1]` targets. All stays on their device.

    Args:
        owner: The store's name in messages.
        same_nodes: Sources and targets are one set of nodes.
        holds_nodes: The store also has the attributes of the nodes.
        graph_of: In a `Batch`, each target's graph. A graph's edges stay together.

    Attributes:
        index: [2, E], in the graph's own order.
        weight: [E], from `edge_weight`, a float vector `edge_attr` or a matrix, if there is any.
    """

    def __init__(
        self,
        store: Any,
        size: Size,
        owner: str,
        *,
        same_nodes: bool,
        holds_nodes: bool = False,
        graph_of: Tensor | None = None,
    ) -> None:
        self.store, self.size, self.same_nodes = store, size, same_nodes
        self._owner, self._holds_nodes, self._graph_of = owner, holds_nodes, graph_of
        first, *others = (key for key in ADJACENCY_KEYS if key in store)
        self.index, values = read_adjacency(owner, first, store[first], size)
        # The forms that hold these edges, each with its entries for the columns of `index`.
        self._forms = {first: values}
        for key in others:
            self._add_form(key)
        self.weight_name, self.weight = self._read_weights()

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs(self.index, self.size, self.same_nodes)

    @cached_property
    def attribute_keys(self) -> list[str]:
        num_nodes = self.size[0] if self._holds_nodes else None
        return edge_attribute_keys(self.store, self.index, self.pairs, num_nodes)

    def edited(
        self,
        removed: Tensor,
        new: Tensor,
        donors: Tensor | None = None,
        given: Mapping[str, Tensor] | None = None,
    ) -> Changes:
        """Drop the columns that `removed` marks and add those of `new`, keeping any sorted order.

        Weights that were normalised by degree are normalised again.

        Args:
            donors: For each new edge, the column whose attributes it copies. By default it takes
                the mean of floats, the commonest integer and False.
            given: Attributes with entries for the old columns and then the new ones.
        """
        num_edges, kept = self.index.size(1), (~removed).nonzero().flatten()
        added = torch.arange(num_edges, num_edges + new.size(1), device=new.device)
        columns = self._in_order(kept, added, new)
        index = torch.cat([self.index, new], dim=1)[:, columns]

        given = given or {}
        entries = {key: take(values, columns) for key, values in given.items()}
        if unset := [key for key in self.raw_entries if key not in given]:
            origins = columns.clamp(max=num_edges)
            if donors is not None:
                origins = torch.cat([torch.arange(num_edges, device=new.device), donors])[columns]
            for key in unset:
                values = self.raw_entries[key]
                entries[key] = take(values if donors is not None else with_typical(values), origins)
        return self._written(index, entries, self.size)

    def columns_at(self, side: int, nodes: Tensor) -> Tensor:
        """Those whose source (0) or target (1) is among `nodes`, without a scan of the others."""
        order, starts, sizes = self._by_end[side]
        sizes = sizes[nodes]
        skipped = (starts[nodes] - starts_of(sizes)).repeat_interleave(sizes)
        return order[skipped + torch.arange(len(skipped), device=skipped.device)]

    def restricted(self, columns: Tensor, sources: Tensor, targets: Tensor) -> Changes:
        """Those of `columns` between the nodes that the masks keep, which are numbered anew."""
        columns = columns[sources[self.index[0, columns]] & targets[self.index[1, columns]]]
        source, target = self.index[:, columns]
        index = torch.stack([sources.cumsum(0)[source], targets.cumsum(0)[target]]) - 1
        entries = {key: take(values, columns) for key, values in self.raw_entries.items()}
        return self._written(index, entries, (int(sources.sum()), int(targets.sum())))

    def replaced(self, index: Tensor, weight: Tensor) -> Changes:
        """Other undirected edges altogether, without the old ones' attributes."""
        if self._sort_keys is not None and self._sort_keys[1] > 1:
            order = _weighted(index, self._sort_keys).argsort()
            index, weight = index[:, order], weight[order]
        changes: Changes = dict.fromkeys(self.attribute_keys)
        for key in self._forms:
            old = self.store[key]
            old = old.as_tensor() if isinstance(old, EdgeIndex) else old
            changes[key] = write_adjacency(key, old, Edges(index, weight), self.size, True)
        return changes | ({"edge_weight": weight} if "edge_index" in self._forms else {})

    def _add_form(self, key: str) -> None:
        """An `adj` that holds other edges, such as a diffusion, is just one more attribute."""
        if key == "adj" and matrix_shape(self.store[key]) != self.size:
            return
        other, values = read_adjacency(self._owner, key, self.store[key], self.size)
        pairs = Pairs(other, self.size, self.same_nodes)
        if bool(pairs.contains(self.index).all() and self.pairs.contains(other).all()):
            self._forms[key] = None if values is None else values[pairs.column_of(self.index)]
        elif key != "adj":
            raise ValueError(
                f"`{self._owner}.edge_index` and `{self._owner}.adj_t` hold different edges. "
                "Delete the one that the model does not read."
            )

    def _read_weights(self) -> tuple[str | None, Tensor | None]:
        found = {key: values for key, values in self._forms.items() if values is not None}
        if key := weight_key(self.store):
            found = {key: self.store[key]}
        if not found:
            return None, None
        key, weight = next(iter(found.items()))
        name, num_edges = f"{self._owner}.{key}", self.index.size(1)
        weight = check_tensor(name, weight)
        if weight.shape not in [(num_edges,), (num_edges, 1)]:
            raise ValueError(
                f"`{name}` must hold one weight for each of the {num_edges} edges, "
                f"got shape {list(weight.shape)}."
            )
        check_finite(name, weight)
        return name, weight.flatten()

    @cached_property
    def _by_end(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """For each side, the columns in the order of that end, and each node's run of them."""
        sizes = map(count_of, self.index, self.size)
        return [
            (order_by(ends), starts_of(each), each)
            for ends, each in zip(self.index, sizes, strict=True)
        ]

    @cached_property
    def _entries(self) -> dict[str, Any]:
        """Everything that has an entry for each column."""
        attributes = {key: self.store[key] for key in self.attribute_keys}
        return attributes | {key: each for key, each in self._forms.items() if each is not None}

    @cached_property
    def _normalizations(self) -> dict[str, Normalization]:
        found = {
            key: find_normalization(self.index, values.detach(), self.size, self.same_nodes)
            for key, values in self._entries.items()
            if isinstance(values, Tensor) and values.dim() == 1 and values.is_floating_point()
        }
        return {key: each for key, each in found.items() if each is not None}

    @cached_property
    def raw_entries(self) -> dict[str, Any]:
        """The attributes of the edges, and the entries of any matrix, before normalisation."""
        return self._entries | {key: each.raw for key, each in self._normalizations.items()}

    @cached_property
    def _sort_keys(self) -> tuple[int, int] | None:
        """The factors of source and target in a key by which the edges are sorted, if any is."""
        by_target, by_source = [(1, self.size[0]), (0, 1)], [(self.size[1], 1), (1, 0)]
        stated = getattr(self.store.get("edge_index"), "sort_order", None)
        for factors in by_source if stated == "row" else by_target + by_source:
            keys = _weighted(self.index, factors)
            if bool((keys[1:] >= keys[:-1]).all()):
                return factors
        return None

    def _in_order(self, kept: Tensor, added: Tensor, new: Tensor) -> Tensor:
        """Merge the numbers of the kept and the added columns."""
        if len(added) and self._sort_keys is not None:
            old_keys, new_keys = (
                _weighted(self.index, self._sort_keys),
                _weighted(new, self._sort_keys),
            )
        elif len(added) and self._graph_of is not None:
            old_keys, new_keys = self._graph_of[self.index[1]], self._graph_of[new[1]]
        else:
            return torch.cat([kept, added])
        kept_keys, (new_keys, order) = old_keys[kept], new_keys.sort(stable=True)
        places = torch.searchsorted(kept_keys, new_keys, right=True)
        places += torch.arange(len(added), device=new.device)
        is_old = torch.ones(len(kept) + len(added), dtype=torch.bool, device=new.device)
        is_old[places] = False
        columns = torch.empty_like(is_old, dtype=torch.long).masked_scatter_(is_old, kept)
        return columns.index_put_((places,), added[order])

    def _written(self, index: Tensor, entries: Changes, size: Size) -> Changes:
        """Normalised as before, and in each of the store's forms."""
        for key, normalization in self._normalizations.items():
            entries[key] = normalization.apply(index, entries[key], size)
        undirected = self.pairs.undirected
        return entries | {
            key: write_adjacency(
                key, self.store[key], Edges(index, entries.get(key)), size, undirected
            )
            for key in self._forms
        }


def weight_key(store: Any) -> str | None:
    """The attribute that holds edge weights: `edge_weight`, or an unsigned vector `edge_attr`."""
    if "edge_weight" in store:
        return "edge_weight"
    attr = store.get("edge_attr")
    is_vector = isinstance(attr, Tensor) and attr.dim() == 1 and attr.is_floating_point()
    return "edge_attr" if is_vector and not bool((attr < 0).any()) else None


def _weighted(index: Tensor, factors: tuple[int, int]) -> Tensor:
    return torch.add(index[0] * factors[0], index[1], alpha=factors[1])
