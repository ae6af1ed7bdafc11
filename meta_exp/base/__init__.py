"""What every layer speaks in: errors, findings, ranges of values, messages, and safely written files."""
