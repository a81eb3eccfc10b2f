"""Each file reads one kind of file, through a library. None of them infers anything."""
