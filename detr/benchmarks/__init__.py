"""What a config costs in time and memory on this machine."""

from detr.benchmarks.measure import in_fresh_process, measure
from detr.benchmarks.report import show
from detr.benchmarks.workload import Case

__all__ = ["Case", "in_fresh_process", "measure", "show"]
