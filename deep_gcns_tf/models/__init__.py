"""Backbones and heads, which are settings that build Keras layers."""
