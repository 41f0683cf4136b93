"""A control loop that holds when results stop: `python control_loop.py HOST:PORT SESSION_ID`."""

import sys

from sonolock.client import Client


def set_beam(on: bool) -> None:
    """Stands for the interlock, which must itself fall to "hold" if this program stops."""
    print("BEAM ON" if on else "HOLD", flush=True)


def main(address: str, session_id: str) -> None:
    beam_on = False
    set_beam(beam_on)
    with Client(address) as client, client.attach(session_id).watch() as watcher:
        try:
            # If the server dies, freezes or is cut off, the watcher itself yields a hold.
            for result, _ in watcher:
                if result.beam_on != beam_on:
                    beam_on = result.beam_on
                    set_beam(beam_on)
        finally:
            set_beam(False)


if __name__ == "__main__":
    main(*sys.argv[1:])
