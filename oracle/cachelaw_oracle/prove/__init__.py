"""Proofs about the spec, for all integers."""
