"""The run folder, its checkpoints and its data, and a run that is loaded from them."""
