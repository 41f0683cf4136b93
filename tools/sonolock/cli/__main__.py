"""Lets `python -m sonolock.cli` stand for `sonolock`, as torchrun and child processes need."""

from sonolock.cli.main import main

main()
