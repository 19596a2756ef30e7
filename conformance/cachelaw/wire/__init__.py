"""The protocol between the suite and an engine, and the processes at its two ends."""
