"""Several real processes on one cache: races, pauses, kills and long soaks."""
