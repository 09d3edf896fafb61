"""One reader for each format. Each finds its files and gives `Draft`s, which `detr.data.repair` checks."""
