"""capsjax beside PyTorch. Run `python -m benchmarks --help`."""
