"""From data as people have it to audited cases and decoded pixels."""

from foldwise.data.cache import cache_file, clear_cache
from foldwise.data.classes import check_new_labels
from foldwise.data.dataset import Dataset, Precedent, read_dataset
from foldwise.data.findings import Finding
from foldwise.data.images import BadImages, Batch, UnreadableImage, load_cases, load_image, load_view
from foldwise.data.inputs import Inputs
from foldwise.data.layouts import Data
from foldwise.data.pixels import pixel_file
from foldwise.data.preprocessing import PreprocessingConfig
from foldwise.data.recognition import find_overlap, fingerprints
from foldwise.data.sources import Source, View
from foldwise.data.summary import DataSummary
from foldwise.data.synthetic import write_demo
from foldwise.data.unlabelled import Listing, read_unlabelled

__all__ = [
    "BadImages",
    "Batch",
    "Data",
    "DataSummary",
    "Dataset",
    "Finding",
    "Inputs",
    "Listing",
    "Precedent",
    "PreprocessingConfig",
    "Source",
    "UnreadableImage",
    "View",
    "cache_file",
    "check_new_labels",
    "clear_cache",
    "find_overlap",
    "fingerprints",
    "load_cases",
    "load_image",
    "load_view",
    "pixel_file",
    "read_dataset",
    "read_unlabelled",
    "write_demo",
]
