"""Teaching served boundary models: the example store, and the followers that keep up with it."""
