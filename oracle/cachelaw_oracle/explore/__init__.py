"""Every history of a profile within a small scope."""
