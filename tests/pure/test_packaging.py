"""An editable install finds modules that a wheel would lack, so no other test would notice."""

from configparser import ConfigParser
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_setup_cfg_lists_every_package():
    setup = ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {
        ".".join(("podyard", *file.parent.relative_to(ROOT).parts)).replace(".podyard", "", 1)
        for top in ("podyard", "config", "daemon", "workers")
        for file in (ROOT / top).rglob("*.yaml" if top == "config" else "*.py")
    }
    assert set(setup["options"]["packages"].split()) == found
