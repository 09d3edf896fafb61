"""Fetching files from the web: any one file, resumably, and the COCO dataset."""
