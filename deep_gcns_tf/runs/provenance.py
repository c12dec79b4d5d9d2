"""Records the data that a model's weights have seen, in its own run and before fine-tuning."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from deep_gcns_tf.datasets.digests import DIGEST_SEPARATOR, compute_digest
from deep_gcns_tf.datasets.split import SHARED_FINGERPRINT_KEYS, Split
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.runs import status
from deep_gcns_tf.runs.directory import Fingerprints, RunDirectory
from deep_gcns_tf.utils import files
from deep_gcns_tf.utils.constants import TEST, TRAIN, VALIDATION

WHOLE_EXAMPLE_MASK = -1  # Every bit is set: each point of a scan, or each node of a graph.
MIN_MATCHING_NODES = 5  # Fewer nodes of an unrelated graph may match by chance.
Entry = tuple[str, str, int]  # A split name, a digest and a mask.


class Overlap(NamedTuple):
    """Why a split may not be held out. The fields are keys of `metrics.json`."""

    trained_on: list[str]
    validated_on: list[str]
    unknown_provenance: list[str]


@dataclasses.dataclass(frozen=True)
class Provenance:
    """The examples and nodes that weights were trained on, or selected by.

    Args:
        masks: Maps a split name and a digest to a bit mask. For the digest of a single graph,
            bit i is set if node i has a label in that split. A scan has a bit for each sampled
            point.
        unknown: The models in the weights' history whose training data is not recorded.
    """

    masks: dict[tuple[str, str], int] = dataclasses.field(default_factory=dict)
    unknown: tuple[str, ...] = ()

    @classmethod
    def from_splits(cls, splits: dict[str, Split], fingerprints: Fingerprints) -> "Provenance":
        entries: list[Entry] = []
        for name in splits.keys() & {TRAIN, VALIDATION}:
            split, fingerprint = splits[name], fingerprints[name]
            if nodes := split.list_labeled_nodes():
                digests, mask = _list_graph_digests(split, fingerprint), _pack_mask(nodes[0])
                entries += [(name, digest, mask) for digest in digests]
                entries += [
                    (name, key, WHOLE_EXAMPLE_MASK) for key in split.compute_node_identities()
                ]
            else:
                digests = [*fingerprint.values(), *split.compute_identities().values()]
                entries += [(name, *pair) for text in digests for pair in _parse_digests(text)]
        return cls(_merge_masks(entries))

    @classmethod
    def from_json(cls, seen: dict[str, dict[str, str]], unknown: list[str]) -> "Provenance":
        masks = {
            (split_name, digest): int(mask, 16)
            for split_name, entries in seen.items()
            for digest, mask in entries.items()
        }
        return cls(masks, tuple(unknown))

    def to_json(self) -> dict[str, Any]:
        seen: dict[str, dict[str, str]] = collections.defaultdict(dict)
        for (split_name, digest), mask in sorted(self.masks.items()):
            seen[split_name][digest] = f"{mask:x}"
        return {"seen": dict(seen), "unknown": list(self.unknown)}

    def __or__(self, other: "Provenance") -> "Provenance":
        masks = _merge_masks((*key, mask) for p in (self, other) for key, mask in p.masks.items())
        return Provenance(masks, tuple(dict.fromkeys(self.unknown + other.unknown)))

    def find_overlap(self, split: Split, fingerprint: dict[str, str]) -> Overlap:
        """Returns the names of the examples, or the ids of the nodes, that the weights saw."""
        if nodes := split.list_labeled_nodes():
            digests = _list_graph_digests(split, fingerprint)
            identities = split.compute_node_identities()
            find_seen = functools.partial(self._find_seen_nodes, digests, identities, *nodes)
        else:
            named_digests = [*fingerprint.items(), *split.compute_identities().items()]
            find_seen = functools.partial(self._find_seen_examples, named_digests)
        return Overlap(find_seen(TRAIN), find_seen(VALIDATION), list(self.unknown))

    def _find_seen_examples(self, digests: list[tuple[str, str]], split_name: str) -> list[str]:
        entries = [(name, *pair) for name, text in digests for pair in _parse_digests(text)]
        names = [name for name, key, mask in entries if mask & self.masks.get((split_name, key), 0)]
        return list(dict.fromkeys(names))

    def _find_seen_nodes(
        self,
        digests: list[str],
        identities: dict[str, str],
        indices: np.ndarray,
        node_ids: np.ndarray,
        split_name: str,
    ) -> list[str]:
        """Matches the whole graph by one of `digests`, or else its nodes by their `identities`."""
        bits = [_read_bits(self.masks.get((split_name, digest), 0), indices) for digest in digests]
        seen_ids = node_ids[np.any(bits, axis=0)].tolist()
        matches = [
            node_id for key, node_id in identities.items() if (split_name, key) in self.masks
        ]
        if not seen_ids and len(matches) >= MIN_MATCHING_NODES:
            seen_ids = matches
        return [f"node {node_id}" for node_id in seen_ids]


def _merge_masks(entries: Iterable[Entry]) -> dict[tuple[str, str], int]:
    masks: dict[tuple[str, str], int] = {}
    for split_name, digest, mask in entries:
        masks[split_name, digest] = masks.get((split_name, digest), 0) | mask
    return masks


def _parse_digests(text: str) -> list[tuple[str, int]]:
    """Returns an example's alternative digests and mask. A region's suffix is as in `/0x3f`."""
    digests, _, region = text.partition("/0x")
    mask = int(region, 16) if region else WHOLE_EXAMPLE_MASK
    return [(digest, mask) for digest in digests.split(DIGEST_SEPARATOR)]


def _list_graph_digests(split: Split, fingerprint: dict[str, str]) -> list[str]:
    exact_digest = compute_digest(*(fingerprint[key] for key in SHARED_FINGERPRINT_KEYS))
    return [exact_digest, *split.compute_identities().values()]


def _pack_mask(indices: np.ndarray) -> int:
    bits = np.packbits(np.bincount(indices) > 0, bitorder="little")
    return int.from_bytes(bits.tobytes(), "little")


def _read_bits(mask: int, indices: np.ndarray) -> np.ndarray:
    bit_count = max(mask.bit_length(), int(indices.max(initial=0)) + 1)
    packed = np.frombuffer(mask.to_bytes(bit_count // 8 + 1, "little", signed=True), np.uint8)
    return np.unpackbits(packed, bitorder="little")[indices].astype(bool)


def write_provenance(run: RunDirectory, provenance: Provenance) -> None:
    files.write_json(run.provenance_path, provenance.to_json())


def read_stored_provenance(run: RunDirectory) -> Provenance:
    """Returns the contents of `provenance.json`. Without it, only the run's origin is known."""
    kind = "a run's provenance"
    if stored := status.read_optional_json(run.provenance_path, kind, Provenance.from_json):
        return stored
    origin = run.record.imported_from or run.config.experiment.recipe.initial_weights
    return Provenance(unknown=(origin,) if origin else ())


def read_provenance(
    run: RunDirectory, test_fingerprint: dict[str, str] | None = None
) -> Provenance:
    """Returns a run's provenance, which older formats derive from their fingerprints.

    Args:
        test_fingerprint: The only split that the result will be compared with, if there is one.
    """
    stored, fingerprints = read_stored_provenance(run), run.fingerprints
    if run.provenance_path.exists() or run.record.imported_from:
        return stored
    if fingerprints and not fingerprints[TRAIN].keys() >= set(SHARED_FINGERPRINT_KEYS):
        masks = {
            (split_name, digest): WHOLE_EXAMPLE_MASK
            for split_name in (TRAIN, VALIDATION)
            for digest in fingerprints.get(split_name, {}).values()
        }
        return stored | Provenance(masks)
    if fingerprints and fingerprints[TEST] == test_fingerprint:
        return stored
    if fingerprints:  # Those of a single graph do not list its nodes, but its files may.
        with contextlib.suppress(InputError):
            run.selection.check_data_available()
            splits = run.config.experiment.source.load(run.selection)
            if {name: split.fingerprint() for name, split in splits.items()} == fingerprints:
                return stored | Provenance.from_splits(splits, fingerprints)
    return stored | Provenance(unknown=(str(run.path),))
