"""Trains on the digits 0 to 6, and measures how much of other data `--reject=0.05` rejects.

python -m benchmarks.novelty
"""

import logging

import numpy as np

import capsjax
from capsjax.data.formats.named import read_named
from capsjax.tables import markdown_text

KNOWN, SEEDS, FALSE_ALARMS = 7, 3, 0.05
NETWORKS = {
    "capsules with their decoder": ("quickstart", {}),
    "capsules without a decoder": ("quickstart", {"loss.reconstruction_weight": 0.0}),
    "a CNN with the same decoder": ("quickstart:cnn", {}),
}


def arrays_of(name: str, split: str) -> tuple[np.ndarray, np.ndarray]:
    arrays = read_named(name, stereo=False)
    return arrays[f"x_{split}"].reshape(-1, 28, 28, 1), arrays[f"y_{split}"].astype(int)


def main() -> None:
    logging.getLogger("capsjax").setLevel("ERROR")
    (x, y), (digits, labels) = arrays_of("mnist_sample", "train"), arrays_of("mnist", "test")
    tests = {
        "digits 0 to 6": digits[labels < KNOWN],
        "digits 7 to 9": digits[labels >= KNOWN],
        "Fashion-MNIST": arrays_of("fashion_mnist", "test")[0],
        "inverted digits": 255 - digits[labels < KNOWN],
        "noise": np.random.default_rng(0).integers(256, size=(1000, 28, 28), dtype=np.uint8),
    }
    rows = [["rejected, %", *tests]]
    for name, (config, keys) in NETWORKS.items():
        shares = []
        for seed in range(SEEDS):
            own = keys | {"seed": seed, "data.test_fraction": 0, "data.validation_fraction": 0.15}
            run = capsjax.train(config, data=(x[y < KNOWN], y[y < KNOWN]), overrides=own)
            each = (run.calibration().rejects(run.novelty(z), FALSE_ALARMS) for z in tests.values())
            shares.append([100 * rejected.mean() for rejected in each])
        rows.append([name, *(f"{z.mean():.1f} ± {z.std(ddof=1):.1f}" for z in np.array(shares).T)])
    print(markdown_text(rows))


if __name__ == "__main__":
    main()
