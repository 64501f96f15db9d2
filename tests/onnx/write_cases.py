"""Writes the operators' cases and some random graphs to a folder, to check another backend or another machine.

    python tests/onnx/write_cases.py FOLDER [RANDOM_GRAPHS]

Each case is a folder with model.onnx, input_0.npy and so on, and ONNX Runtime's output_0.npy and so on.
"""

import sys
from pathlib import Path

import numpy as np
from graphs import reference
from operator_cases import CASES
from random_graphs import RandomGraph


def write(folder, model, feed):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    for kind, arrays in ("input", feed.values()), ("output", reference(model, feed)):
        for index, array in enumerate(arrays):
            np.save(folder / f"{kind}_{index}.npy", np.array(array, order="C"))


def main(folder, graphs=200):
    for kind, cases in CASES.items():
        for index, case in enumerate(cases):
            for form in set(case.forms()) - {"constant"}:  # which no backend computes
                write(Path(folder, f"{kind}-{index}-{case.operator}-{form}"), *case.model(form))
    for seed in range(int(graphs)):
        graph = RandomGraph(seed)
        write(Path(folder, f"random-{seed}"), graph.model, graph.feed)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 1 else sys.exit(__doc__)
