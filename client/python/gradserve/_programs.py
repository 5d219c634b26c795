"""The two programs that the package carries."""

import os
import sys
from pathlib import Path

DIRECTORY = Path(__file__).parent / "bin"


def run_server() -> None:
    os.execv(DIRECTORY / "gradserve-server", sys.argv)


def run_command() -> None:
    os.execv(DIRECTORY / "gradserve", sys.argv)
