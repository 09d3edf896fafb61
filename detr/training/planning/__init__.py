"""Deciding all that the user left open, before the first step."""
