"""Histories, the subjects that answer them, and the checker that judges them."""
