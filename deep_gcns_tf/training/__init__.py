"""The one training loop, for every kind of data and any number of devices."""
