"""What a run measures, and the file that holds it."""
