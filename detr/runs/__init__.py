"""A run on disk: its folder, records and checkpoints, and where a resume goes on."""
