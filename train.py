"""The same as `deep-gcns train`. See `python train.py --help`."""

from deep_gcns_tf.cli.main import main

if __name__ == "__main__":
    main("train")
