"""Scores, from 0 to 100, and None where they are undefined."""
