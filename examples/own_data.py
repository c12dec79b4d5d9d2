"""Trains a model on custom data from arrays, and predicts labels for a new scan.

    python examples/own_data.py

Run it again and it resumes. `tensorboard --logdir=runs` shows the summaries.
"""

import numpy as np

import deep_gcns_tf as dg


def make_scan(seed: int) -> dict[str, np.ndarray]:
    """Generates a floor with poles on it, in meters. Replace it with your loader."""
    rng = np.random.default_rng(seed)
    floor = rng.uniform([0, 0, 0], [4, 4, 0.02], (4000, 3))
    pole_bases = np.repeat(rng.uniform([0, 0, 0], [4, 4, 0], (20, 3)), 100, axis=0)
    poles = pole_bases + rng.uniform([0, 0, 0], [0.05, 0.05, 1.5], pole_bases.shape)
    return {
        "positions": np.concatenate([floor, poles]),
        "rgb": rng.integers(256, size=(6000, 3)),
        "label": np.repeat([0, 1], [len(floor), len(poles)]),
    }


experiment = dg.Experiment(
    source=dg.PointClouds(class_names=["floor", "pole"], num_points=128, room_coordinates=False),
    backbone=dg.DeepGCN(num_layers=3, filters=16, neighbors=8, fusion_units=32, head_units=[32]),
    recipe=dg.Recipe(epochs=3, groups=1, learning_rate=0.01),
)
scans = {f"scan_{seed}": make_scan(seed) for seed in range(4)}
run = dg.train(experiment, data=scans, test="scan_3", run_dir="runs/own_data")

# Later, or in another program:
run = dg.load_run("runs/own_data")
new_scan = make_scan(9)
result = run.predict(new_scan["positions"], rgb=new_scan["rgb"])
accuracy = np.mean(result.labels == new_scan["label"])
print(f"{accuracy:.1%} of the new scan's points are correct")
