"""Runs the suite on pinned releases of real engines, and writes docs/engines/scoreboard.md."""
