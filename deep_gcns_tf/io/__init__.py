"""One module for each file format. Nothing here imports TensorFlow."""
