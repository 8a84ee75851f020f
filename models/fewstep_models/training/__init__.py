"""Training: one loop, and a short loss for each method."""
