"""Episodes, calling a module with given weights, and the one inner loop."""
