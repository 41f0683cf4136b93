"""Files and folders as streams of frames."""

from sonolock.sources.formats import open_source
from sonolock.sources.source import Source, SourceInfo

__all__ = ["Source", "SourceInfo", "open_source"]
