"""Writes and reads small meshes."""

import numpy as np
import trimesh

from deep_gcns_tf.datasets.graphs import meshes

ELLIPSOID = trimesh.creation.icosphere(2).apply_scale([1, 2, 1])
TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\n"


def write_obj(path, vertices, faces):
    lines = [f"v {x} {y} {z}" for x, y, z in vertices]
    lines += [f"f {a + 1} {b + 1} {c + 1}" for a, b, c in faces]
    path.write_text("\n".join(lines))
    return path


def write_and_read_text(path, text, labels=None):
    path.write_text(text)
    if labels:
        path.with_suffix(".seg").write_text(labels)
    return meshes.read_mesh(path, "", labels and path.with_suffix(".seg"))


def flip_random_faces(faces, fraction):
    is_flipped = np.random.default_rng(0).random((len(faces), 1)) < fraction
    return np.where(is_flipped, faces[:, ::-1], faces)
