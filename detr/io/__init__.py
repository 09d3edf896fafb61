"""Files, downloads and the console."""
