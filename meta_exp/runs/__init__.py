"""Run folders on disk, and choosing among them. Nothing here imports torch."""
