"""How weights move in the inner loop."""
