"""The paper's experiment on recommenders, by running the example on Last.fm."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from .. import collection
from ..pages import ROOT

EXAMPLE = ROOT / "examples" / "recommender.py"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "lastfm.npz")
        np.savez(file, train=collection.load_interactions("lastfm")["train"])
        subprocess.run([sys.executable, EXAMPLE, "--data", file], check=True)
