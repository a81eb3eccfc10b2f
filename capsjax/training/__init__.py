"""Training: the steps and the loop, the devices that run them, and sweeps of many runs."""
