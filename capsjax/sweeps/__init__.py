"""Trains variants of a config over seeds and folds, and compares them."""
