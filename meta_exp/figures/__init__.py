"""The PNG figures that a run saves."""
