"""What a user's adapter imports."""
