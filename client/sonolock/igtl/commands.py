"""Operating the bridge's session with typed commands and POINT messages."""

import math
import re
from collections import deque
from pathlib import Path

from sonolock.client import AsyncSession, SessionInfo
from sonolock.core.errors import InvalidInputError, NotFoundError, PreconditionError, SonolockError
from sonolock.core.frame import Frame, Vector
from sonolock.core.settings import Window
from sonolock.core.state import check_name
from sonolock.igtl.advice import describe_gate
from sonolock.igtl.choosing import LastBreaths
from sonolock.igtl.contents import Point
from sonolock.igtl.references import write_reference
from sonolock.igtl.scans import Scan
from sonolock.wire.snapshot_files import write_snapshot

HELP = (
    "commands: status | landmark NAME=X,Y | landmark auto | remove NAME | freeze | unfreeze | "
    "window LOW:HIGH,LOW:HIGH[,LOW:HIGH] | zero [SECONDS] | save FILE | snapshot FILE | "
    "arm REVISION | disarm"
)
_HISTORY_FRAMES, _HISTORY_BYTES = 256, 64 << 20
_MAX_LISTS = 16


def parse_window(text: str) -> Window:
    """Read limits in mm per axis: `-2:3`, or `any`."""
    try:
        low_mm, high_mm = zip(*map(_limits, text.split(",")), strict=True)
    except ValueError:
        raise InvalidInputError(
            f"a window is LOW:HIGH in mm, or 'any', for each axis, as in -3:3,-2:2; not {text!r}"
        ) from None
    return Window(low_mm, high_mm)


def format_window(window: Window | None) -> str:
    return ",".join(map("{:g}:{:g}".format, window.low_mm, window.high_mm)) if window else "none"


def _limits(text: str) -> tuple[float, float]:
    if text.strip().lower() == "any":
        return -math.inf, math.inf
    # Both limits must be given. If one number could stand for both, a decimal comma in 2,5
    # would be read as limits of 2 and 5 on two axes.
    low, high = map(float, text.replace("\u2212", "-").split(":"))
    return low, high


def _parse_landmark(text: str) -> tuple[str, Vector]:
    name, _, point = text.rpartition("=")
    if not (name and re.fullmatch(r"\s*-?\d+(\.\d*)?\s*,\s*-?\d+(\.\d*)?\s*", point)):
        raise InvalidInputError(f"a landmark is NAME=X,Y in pixels, or auto, not {text!r}")
    check_name(name.strip())
    return name.strip(), tuple(map(float, point.split(",")))


class Operator:
    """Carries out requests, and remembers the frames that they may refer to."""

    def __init__(self) -> None:
        self.frozen: Scan | None = None  # what clients are shown, and click on
        self.breaths = LastBreaths()
        self._recent: deque[Scan] = deque()
        self._lists: dict[str, dict[str, Vector]] = {}  # the last POINT message of each device

    def remember(self, scan: Scan) -> None:
        self.breaths.add(scan.frame)
        self._recent.append(scan)
        kept = min(_HISTORY_FRAMES, _HISTORY_BYTES // scan.frame.pixels.nbytes + 1)
        while len(self._recent) > kept:
            self._recent.popleft()

    async def obey(self, session: AsyncSession, text: str, at_console: bool) -> str:
        """Carry out a command and return the answer."""
        verb, _, rest = " ".join(text.split()).partition(" ")
        match verb.lower(), rest:
            case "status", "":
                return f"{describe(await session.info())}; {describe_gate(session.latest)}"
            case "landmark", _ if rest.lower() == "auto":
                return await self.seed_best(session)
            case "landmark", _:
                name, point_px = _parse_landmark(rest)
                return await self.seed(session, self._shown().frame, {name: point_px})
            case "remove", _:
                return describe(await session.remove_landmark(rest))
            case "freeze", "":
                self.frozen = self._recent[-1]
                return "the image is frozen, and landmarks are placed on it; tracking goes on"
            case "unfreeze", "":
                self.frozen = None
                return "the image is live"
            case "window", _:
                return describe(await session.update(window=parse_window(rest)))
            case "zero", _ if re.fullmatch(r"(\d+(\.\d*)?)?", rest):
                return describe(await session.zero_here(float(rest or 0)))
            case "save" | "snapshot", _ if rest and not at_console:
                raise PreconditionError("files are written only from the bridge's own terminal")
            case "save", _ if rest:
                return await _save(session, Path(rest))
            case "snapshot", _ if rest:
                return write_snapshot(Path(rest), await session.snapshot())
            case "arm", _ if re.fullmatch(r"\d{1,18}", rest):
                return describe(await session.arm(int(rest)))
            case "arm", "":
                info = await session.info()
                return f"{describe(info)}; if that is right, confirm with: arm {info.revision}"
            case "disarm", _:
                return describe(await session.disarm())
        raise InvalidInputError(f"cannot understand {text[:80]!r}; {HELP}")

    async def take_points(
        self, session: AsyncSession, device: str, points: list[Point], stamp_s: float
    ) -> str | None:
        """Apply what has changed in a device's list of points.

        3D Slicer sends the whole list after every edit. Seeding its other points again would
        put them where the tissue was, and no longer is.
        """
        listed = {point.name or f"L{n}": point.position_mm for n, point in enumerate(points, 1)}
        if len(listed) < len(points):
            raise InvalidInputError("two points have the same name")
        if device not in self._lists and len(self._lists) >= _MAX_LISTS:
            raise InvalidInputError(f"landmarks can come from at most {_MAX_LISTS} devices")
        before, self._lists[device] = self._lists.get(device, {}), listed
        scan = next((s for s in self._recent if 0 < s.stamp_s == stamp_s), None) or self._shown()
        answers = []
        for name in {**before, **listed}:
            try:
                if name not in listed:
                    await session.remove_landmark(name)
                    answers.append(f"removed {name}")
                elif listed[name] != before.get(name):
                    point_px = scan.to_px(listed[name])
                    answers.append(await self.seed(session, scan.frame, {name: point_px}))
            except SonolockError as error:
                if name in listed or not isinstance(error, NotFoundError):
                    answers.append(f"error: point {name!r}: {error}")
        return "; ".join(answers) or None

    async def seed_best(self, session: AsyncSession) -> str:
        return await self.seed(session, *await self.breaths.choose(session))

    @staticmethod
    async def seed(session: AsyncSession, frame: Frame, points_px: dict[str, Vector]) -> str:
        reports = await session.init_landmarks(frame, points_px)
        return "; ".join(
            ", warning: ".join([f"placed {name}, quality {report.quality:.2f}", *report.warnings])
            for name, report in reports.items()
        )

    def _shown(self) -> Scan:
        return self.frozen or self._recent[-1]


async def _save(session: AsyncSession, path: Path) -> str:
    reference = (await session.info()).reference
    if reference is None:
        raise PreconditionError("there is no reference yet; make one with: zero")
    write_reference(path, reference)
    return f"saved the reference; load it with --reference {path}"


def describe(info: SessionInfo) -> str:
    return (
        f"{'armed' if info.armed else 'disarmed'} at revision {info.revision}; "
        f"landmarks {', '.join(info.landmarks) or 'none'}; "
        f"window {format_window(info.settings.window)}; "
        f"reference {'set' if info.reference else 'none'}"
    )
