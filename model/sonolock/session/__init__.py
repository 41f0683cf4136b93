"""One patient's trackers, predictors and gate: a frame in, a result out."""
