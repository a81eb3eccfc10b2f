"""Configs, steps, the training loop and the run folder."""
