"""What the web server needs from a session, a file or a recording."""

import asyncio
from abc import ABC, abstractmethod

from sonolock.viewer.commands import Command
from sonolock.viewer.history import History
from sonolock.viewer.scene import Scene, Still


class Feed(ABC):
    """Keeps only the present scene. It never waits for a page, so no page can hold it up."""

    def __init__(self) -> None:
        self.history = History()
        self.news = asyncio.Event()  # set, and replaced, at the next change

    @abstractmethod
    def scene(self) -> Scene:
        """Return the scene, with its result's validity counted from this instant."""

    @abstractmethod
    async def run(self) -> None:
        """Keep the scene up to date, until cancelled."""

    @abstractmethod
    async def apply(self, command: Command, clicked: Still | None) -> None:
        """Carry out a command. `clicked` is the picture of one that places a landmark."""

    def announce(self) -> None:
        self.news.set()
        self.news = asyncio.Event()
