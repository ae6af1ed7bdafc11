"""The callbacks that follow every run, in the order in which they are called: `pace`, `recorder` and `display`."""
