"""One run, from its config to its results.json. It builds the public modules of `training`, and adds a run folder."""
