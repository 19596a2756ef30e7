"""Profiles: the exact choices that one engine makes where the laws leave it free."""
