"""Runs `berth web` as a real process."""

import json
import os
import re

import psutil

from tests.cli.commands import complete
from tests.harness import Process
from tests.harness.berth import BERTH


def snapshot_of(folder, objects):
    path = folder / "cluster.json"
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": complete(objects)}))
    return path


class Served(Process):
    def __init__(self, *flags):
        super().__init__("berth-web", [BERTH, "web", "--listen", "127.0.0.1:0", *flags], env=dict(os.environ))
        self.url = self.wait_for(lambda: re.search(r"Open (http://\S+)/ ", self.log()), "to listen")[1]

    def __exit__(self, *_):
        # A kill would leave the demo's files behind.
        assert not self.running or self.terminate() == 0
        assert "Traceback" not in self.log()

    def questions(self):
        return psutil.Process(self.pid).children()
