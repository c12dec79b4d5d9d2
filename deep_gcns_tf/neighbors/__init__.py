"""Dilated k-NN: which ranks to take, and two searches that find the points of those ranks."""
