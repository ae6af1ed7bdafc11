"""Few-shot meta-learning."""
