"""The schema of config keys, and the reading and overriding of configs. It never loads JAX."""
