"""The sample record and the dataset format. This module re-exports the names that every part of inkmill uses."""

from inkmill.shards.config import Config, declare_option, mark_unused_unless
from inkmill.shards.errors import InkmillError, UsageError
from inkmill.shards.manifest import Attribution, Manifest, deduplicate_attributions, read_manifest
from inkmill.shards.rng import Rng
from inkmill.shards.sample import SPLITS, Array, Box, Boxes, Image, ImageFormat, Sample, SkippedItem, Split
