"""Faster ways to compute what the readable functions do. Each has a plain version."""
