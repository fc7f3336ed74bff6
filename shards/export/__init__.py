"""`inkmill export`: a dataset in the file layouts that other trainers read."""

from inkmill.shards.export.exporter import export_dataset
from inkmill.shards.export.formats import restore_logical_order

__all__ = ["export_dataset", "restore_logical_order"]
