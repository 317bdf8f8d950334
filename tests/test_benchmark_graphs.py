"""The benchmarks' graphs, from small files and stand-ins. Nothing is downloaded."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch_geometric.data import Dataset
from torch_geometric.utils import contains_self_loops, homophily, is_undirected

from benchmarks import collection, generator
from benchmarks.collection.downloads import DATASETS, Downloads
from benchmarks.collection.folder import Folder


class WouldDownloadError(Exception):
    pass


@pytest.fixture(autouse=True)
def _only_these_files(tmp_path, monkeypatch):
    def download(dataset):
        if not all(Path(each).exists() for each in dataset.raw_paths):
            raise WouldDownloadError

    monkeypatch.setattr(Dataset, "_download", download)
    monkeypatch.setattr(collection, "DOWNLOADS", Downloads(tmp_path))
    monkeypatch.setattr(collection, "FOLDER", None)


@pytest.mark.parametrize("name", sorted(set(DATASETS) - {"ogbn-arxiv"}))
def test_pyg_knows_each_name(name):
    with pytest.raises(WouldDownloadError):
        collection.load(name)


def test_a_graph_that_only_a_folder_has_is_named():
    assert not collection.has("wordnet")
    with pytest.raises(SystemExit, match="PyG has no wordnet"):
        collection.load("wordnet")


def test_a_folder_takes_the_place_of_a_download(tmp_path, monkeypatch):
    rows = sp.csr_array([[0, 2.0], [0, 0], [3, 0]])
    parts = {"x_data": rows.data, "x_indices": rows.indices, "x_indptr": rows.indptr}
    edges = [[2, 1, 0], [0, 1, 2]]
    np.savez(tmp_path / "cora.npz", edge_index=edges, y=[1, 0, 1], x_shape=rows.shape, **parts)
    monkeypatch.setattr(collection, "FOLDER", Folder(tmp_path))
    data = collection.load("cora")
    assert data.edge_index.tolist() == [[0, 2], [2, 0]]
    assert data.x.tolist() == [[0, 2], [0, 0], [3, 0]]
    with pytest.raises(WouldDownloadError):
        collection.load("texas")


def test_small_graphs_come_apart_even_with_no_edges(tmp_path):
    edges = {"edge_index": [[1, 2], [2, 1]], "edge_attr": [[7], [8]]}
    np.savez(tmp_path / "bbbp.npz", x=np.eye(4), node_graph=[0, 1, 1, 2], y=[0, 1, 0], **edges)
    members = Folder(tmp_path).graph_set("bbbp")
    assert [each.num_nodes for each in members] == [1, 2, 1]
    assert [each.edge_index.tolist() for each in members] == [[[], []], [[0, 1], [1, 0]], [[], []]]
    assert members[1].edge_attr.tolist() == [[7], [8]]


def test_pygs_imdb_gets_each_edge_type_and_one_reverse(tmp_path):
    (raw := tmp_path / "imdb" / "raw").mkdir(parents=True)
    for number, count in enumerate([2, 1, 1]):
        sp.save_npz(raw / f"features_{number}.npz", sp.csr_matrix(np.ones((count, 3))))
    sp.save_npz(raw / "adjM.npz", sp.csr_matrix(np.kron([[0, 1], [1, 0]], np.ones((2, 2)))))
    np.save(raw / "labels.npy", [0, 1])
    np.savez(raw / "train_val_test_idx.npz", train_idx=[0], val_idx=[1], test_idx=[1])
    assert set(collection.load_typed("imdb").edge_types) == {
        ("movie", "to", "director"),
        ("movie", "to", "actor"),
        ("director", "rev_to", "movie"),
        ("actor", "rev_to", "movie"),
    }


def test_the_generated_graph_has_the_proportions_of_arxiv():
    data = generator.citation_like(20_000)
    degree = data.edge_index[0].bincount().float()
    assert is_undirected(data.edge_index)
    assert not contains_self_loops(data.edge_index)
    assert (data.num_features, len(data.y.unique())) == (128, 40)
    assert 12 < degree.mean() < 15
    assert degree.max() > 100 * degree.median()
    assert 0.55 < homophily(data.edge_index, data.y) < 0.7
    assert torch.equal(data.edge_index, generator.citation_like(20_000).edge_index)
