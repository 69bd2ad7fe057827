"""Chooses a method, runs it, and returns plain records."""
