"""Records files and their expected contents in manifest.json (Python 2.7 and 3)."""

import collections
import hashlib
import io
import json
import os

import numpy as np


def array_check(at, array, dtype=None):
    """A check that pins an array's dtype, shape and C-order little-endian bytes."""
    array = np.asarray(array)
    return {
        "at": at,
        "dtype": dtype or array.dtype.name,
        "shape": [int(n) for n in array.shape],
        "sha256": hashlib.sha256(array.tobytes()).hexdigest(),
    }


class Manifest(object):
    """The manifest of one corpus folder; adding a file again replaces its entry."""

    def __init__(self, root):
        self.root = root
        self.entries = {}
        if os.path.exists(self.path("manifest.json")):
            with io.open(self.path("manifest.json"), encoding="utf-8") as stream:
                self.entries = {entry["file"]: entry for entry in json.load(stream)}

    def path(self, name):
        """The location of a corpus file, with its folder created."""
        path = os.path.join(self.root, name)
        if not os.path.isdir(os.path.dirname(path)):
            os.makedirs(os.path.dirname(path))
        return path

    def add(self, name, arrays=None, **entry):
        entry["file"] = name
        if arrays:
            entry["arrays"] = "expected/%s.npz" % name.replace("/", "--")
            np.savez_compressed(self.path(entry["arrays"]), **arrays)
        self.entries[name] = entry
        self._write()

    def _write(self):
        """Writes one check per line, so that grep and diff stay useful."""
        blocks = []
        for name in sorted(self.entries):
            entry = self.entries[name]
            head = collections.OrderedDict(file=name)
            head.update(sorted((k, v) for k, v in entry.items() if k != "checks"))
            checks = ",\n".join("  " + json.dumps(c, sort_keys=True) for c in entry["checks"])
            blocks.append(' %s,\n  "checks": [\n%s\n ]}' % (json.dumps(head)[:-1], checks))
        with open(self.path("manifest.json"), "w") as stream:
            stream.write("[\n%s\n]\n" % ",\n".join(blocks))
