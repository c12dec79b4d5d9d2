"""Tests the serialization of `run.json`."""

import json

from deep_gcns_tf.runs.record import Record
from tests.conftest import FIXTURES


def test_record_round_trips_released_split_descriptions(unpack_archive):
    fields = json.loads(
        (unpack_archive(FIXTURES / "runs_format_2.tar.xz") / "blocks/run.json").read_text()
    )
    record = Record.from_json(fields)
    assert record.examples["train"] == ("18 blocks of 64 points", "78dedfbd")
    assert json.loads(json.dumps(record.to_json()))["examples"] == fields["examples"]
