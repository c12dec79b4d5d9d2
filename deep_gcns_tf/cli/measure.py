"""Write the time and memory of a config's step. A sweep's dry run starts this for each row."""

import argparse
import json

from deep_gcns_tf.cli import flags
from deep_gcns_tf.utils import files


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument("--gin_file", required=True)
    flags.add_binding_flag(parser)
    parser.add_path("--schema", "the dataset's schema, as JSON", "FILE", required=True)
    parser.add_path("--output", "the measurements, as JSON", "FILE", required=True)


def run_command(args: argparse.Namespace) -> None:
    from deep_gcns_tf.config.config import Config
    from deep_gcns_tf.datasets.schema import Schema
    from deep_gcns_tf.training.cost import measure_cost
    from deep_gcns_tf.training.fine_tuning import load_initial_weights

    config = Config.load(args.gin_file, args.gin_param)
    schema = Schema(**json.loads(args.schema.read_bytes()))
    cost = measure_cost(config, schema)
    if config.experiment.recipe.initial_weights:  # Raises if they are incompatible.
        load_initial_weights(config.build(schema).model, config, schema)
    files.write_json(args.output, cost._asdict())
