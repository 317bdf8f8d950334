import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
INIT = (ROOT / "torch_geometric_sagman" / "__init__.py").read_text(encoding="utf-8")

setup(
    name="torch_geometric_sagman",
    version=re.findall(r'__version__ = "(.+)"', INIT)[0],
    description="Find the predictions of a trained GNN that cannot be relied on.",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    packages=find_packages(include=["torch_geometric_sagman*"]),
    package_data={"torch_geometric_sagman": ["py.typed", "report/report.css"]},
    python_requires=">=3.10",
    install_requires=[
        "fsspec",
        "numpy>=1.25",
        "psutil",
        "pytorch-lightning>=2.4",
        "scipy>=1.12",
        "torch>=2.10",
        "torch-geometric>=2.7",
        "torchmetrics>=1.4",
        "tqdm>=4.60",
        "typing-extensions>=4.1",
    ],
    extras_require={
        "sparse": ["torch-scatter", "torch-sparse"],
        "report": ["matplotlib", "pandas"],
        "test": [
            "hypothesis",
            "lightning",
            "matplotlib",
            "networkx",
            "pandas",
            "pytest",
            "pytest-xdist",
        ],
        "lint": ["import-linter", "mypy", "ruff", "types-tqdm"],
        "docs": ["mkdocs>=1.6,<2", "mkdocstrings[python]", "ruff"],
        "benchmark": ["hnswlib", "matplotlib", "pandas", "rdkit"],
    },
)
