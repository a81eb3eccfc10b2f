"""Networks built from the layers, and the losses that they train with."""
