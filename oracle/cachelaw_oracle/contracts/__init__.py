"""A package for each contract, with its `GENERATOR` and any scopes, theorems and races."""
