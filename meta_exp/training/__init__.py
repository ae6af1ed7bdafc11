"""One run: its Lightning modules, its checkpoints and its records."""
