"""One module for each format, named as `data.format` names it.

Its `READERS` find the format's files and give `Draft`s, which `detr.data.repair` checks against the images.
"""
