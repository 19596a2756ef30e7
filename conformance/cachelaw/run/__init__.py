"""Running a check: subjects, their known deviations, and the results."""
