"""Generating histories with Hypothesis, and shrinking those that break a law."""
