"""Our model beside the literal equations, with the same weights and blocks."""

import keras
import tensorflow as tf

from benchmarks.common import Options, Workload, build_network, make_train_step
from benchmarks.literal import Literal, TensorFlowOps, describe_model
from benchmarks.table import print_header, print_row
from deep_gcns_tf.datasets.split import Batch
from deep_gcns_tf.inference.predictor import Predictor
from deep_gcns_tf.sweeps.plans import TABLE1, TABLE3


def make_literal_step(model: keras.Model, batch: Batch) -> Workload:
    optimizer = keras.optimizers.Adam(epsilon=1e-8)
    optimizer.build(model.trainable_weights)

    @tf.function(autograph=False)
    def run_step(points: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            logits = Literal(TensorFlowOps(), training=True).compute_logits(
                points, describe_model(model)
            )
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        optimizer.apply(tape.gradient(loss, model.trainable_weights))
        return loss

    return lambda: run_step(*batch).numpy()


def measure_speed(options: Options) -> None:
    """Times ResGCN-28 on 2 blocks of 4096 points: inference and a training step."""
    network, batch = build_network("resgcn28.gin"), options.sample_blocks(2)
    model = network.model
    predictor, literal = Predictor(model), Literal(TensorFlowOps(), training=False)
    forward = tf.function(
        lambda points: literal.compute_logits(points, describe_model(model)), autograph=False
    )
    pairs = {
        "Training step": (make_train_step(network, batch), make_literal_step(model, batch)),
        "Inference": (lambda: predictor(batch.inputs), lambda: forward(batch.inputs).numpy()),
    }
    print_header("ResGCN-28", "Product, s a block", "Literal, s a block", "Ratio")
    for name, workloads in pairs.items():
        product, baseline = options.time_workloads(*workloads)
        print_row(name, product / 2, baseline / 2, baseline / product)


def compare_config(options: Options, name: str) -> None:
    network, batch = build_network(name), options.sample_blocks(1)
    product, baseline = options.time_workloads(
        make_train_step(network, batch), make_literal_step(network.model, batch)
    )
    print_row(name, product, baseline, baseline / product)


def measure_configs(options: Options) -> None:
    """Times a training step on 1 block of 4096 points, for every other config of the tables."""
    print_header("Config", "Product, s", "Literal, s", "Ratio")
    config_names = dict.fromkeys(
        line.config for line in TABLE1 + TABLE3 if line.config != "resgcn28"
    )
    for name in options.configs or [*config_names, "dgcnn"]:
        compare_config(options, name)
        keras.backend.clear_session()
