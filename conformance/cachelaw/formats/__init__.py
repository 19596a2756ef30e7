"""What is written down: values as JSON, history files, and histories as text."""
