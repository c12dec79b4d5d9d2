"""The same as `deep-gcns evaluate`. See `python evaluate.py --help`."""

from deep_gcns_tf.cli.main import main

if __name__ == "__main__":
    main("evaluate")
