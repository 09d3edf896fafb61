"""Trained models on disk: our weights file, the importers, and what a MODEL means."""
