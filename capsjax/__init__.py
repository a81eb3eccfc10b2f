"""Capsule networks in JAX and Flax."""

import lazy_loader

__version__ = "0.2.0"  # A checkout that was never installed has no other record of it.

# The names in __init__.pyi load on first use, so that a command reports a mistake without waiting
# for JAX. `from capsjax import *` leaves out `analysis`, which loads matplotlib.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("analysis")
__all__.append("__version__")
