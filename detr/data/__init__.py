"""From files on a disk to batches on a device. Reading a dataset does not import torch."""
