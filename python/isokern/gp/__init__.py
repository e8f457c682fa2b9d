"""Exact Gaussian-process regression."""
