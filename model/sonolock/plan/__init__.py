"""Today's view against the plan's: finding the anatomy again, and measuring how it lies."""
