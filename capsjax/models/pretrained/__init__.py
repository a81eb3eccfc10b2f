"""Backbones whose weights others have trained and published."""
