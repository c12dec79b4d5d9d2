"""The labels, split names and placeholders that every stage shares."""

IGNORED = -1  # The label of a point or node that is excluded from the loss and the metrics.
BATCH_SIZE = 8  # Examples that a model predicts at once.
SYNTHETIC, IN_MEMORY = "synthetic", "<memory>"  # Placeholders for a data path.
EXPORT_FORMATS = "saved_model", "onnx"  # The first is the default.
TRAIN, VALIDATION, TEST = SPLIT_NAMES = "train", "validation", "test"
SPLIT_BY_DIRECTORY = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation"], VALIDATION),
    **dict.fromkeys(["test", "testing"], TEST),
}
