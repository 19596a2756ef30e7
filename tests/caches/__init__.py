"""Small caches that test the suite itself: wrong ones to catch, and right ones to leave alone."""
