"""What a chart is, how Matplotlib draws one, and the PNG figures that a run saves."""
