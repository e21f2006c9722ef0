"""Predicts times from one machine's rows, at shapes that were measured and at shapes that were not."""
