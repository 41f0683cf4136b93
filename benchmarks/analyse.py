"""`sonolock analyse` on twenty clips, confined to one core and then to two. Both must be idle."""

import tempfile
from pathlib import Path

from benchmarks import commands
from benchmarks.report import Row, show

LOOPS = (4, 6, 8, 10, 12) * 4  # 16 to 48 s each


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        (clips := Path(name, "clips")).mkdir()
        for number, loops in enumerate(LOOPS):
            commands.write_video(clips / f"{number}.mp4", loops)
        call = *commands.SONOLOCK, "analyse", clips, *commands.scan_options()
        one, two = (commands.run(*call, "--out", Path(name, str(n)), cores=n) for n in (1, 2))
    return [
        Row(
            f"`sonolock analyse` on {len(LOOPS)} clips, two cores",
            f"{two.wall_s:.1f} s, {one.wall_s / two.wall_s:.2f}x ({two.cpu_s:.1f} s of CPU)",
            f"{one.wall_s:.1f} s on one ({one.cpu_s:.1f} s of CPU)",
            "1.8x",
        )
    ]


if __name__ == "__main__":
    show(measure())
