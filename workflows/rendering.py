"""Renders observations for a dataset that holds simulator states only."""

from importlib.util import find_spec

from ..datasets.readers.base import DatasetReader


def render_observations(reader: DatasetReader) -> DatasetReader:
    """Wrap the reader of a raw robosuite file so that it yields observations. Return any other reader unchanged."""
    if not reader.needs_rendering:
        return reader
    if not find_spec("robosuite"):  # The adapter would otherwise name whichever dependency it imports first.
        raise ModuleNotFoundError("No module named 'robosuite'", name="robosuite")
    from ..datasets.readers.robosuite import RobosuiteStateReader
    from ..envs.adapters.robosuite.recording import RenderedRobosuiteReader

    assert isinstance(reader, RobosuiteStateReader)
    return RenderedRobosuiteReader(reader)
