"""A file's results, kept on disk so that memory does not grow with its length."""

import sqlite3
import weakref

from sonolock.core.result import Result
from sonolock.v1 import tracking_pb2 as pb
from sonolock.wire.results import decode_result, encode_result


class ResultStore:
    """Results by run and frame, with the time that each took. Use it from one thread at a time."""

    def __init__(self) -> None:
        # SQLite keeps a database with no name in a file that nobody else can open, and deletes it.
        self._database = sqlite3.connect("", check_same_thread=False, isolation_level=None)
        weakref.finalize(self, self._database.close)
        self._database.executescript(
            "PRAGMA journal_mode = OFF;"
            "CREATE TABLE results (run, frame, result, cost_s, PRIMARY KEY (run, frame));"
        )

    def put(self, run: int, index: int, result: Result, cost_s: float) -> None:
        row = run, index, encode_result(result).SerializeToString(), cost_s
        self._database.execute("INSERT INTO results VALUES (?, ?, ?, ?)", row)

    def get(self, run: int, index: int) -> tuple[Result, float]:
        query = "SELECT result, cost_s FROM results WHERE run = ? AND frame = ?"
        data, cost_s = self._database.execute(query, (run, index)).fetchone()
        return decode_result(pb.Result.FromString(data)), cost_s

    def drop(self, run: int) -> None:
        self._database.execute("DELETE FROM results WHERE run = ?", (run,))
