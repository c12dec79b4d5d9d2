"""The classes of the Stanford 3D Indoor Spaces dataset (Armeni et al., 2016)."""

CLASS_NAMES = (
    "ceiling", "floor", "wall", "beam", "column", "window", "door",
    "table", "chair", "sofa", "bookcase", "board", "clutter",
)  # fmt: skip

DOWNLOAD_HINT = (
    "For S3DIS, ask Stanford (http://buildingparser.stanford.edu/dataset.html), "
    "or try --data=synthetic."
)
