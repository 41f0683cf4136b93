"""From positions to a decision: prediction, the target and its reference, and the gate."""
