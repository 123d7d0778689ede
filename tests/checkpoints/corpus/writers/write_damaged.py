"""Usage: write_damaged.py CORPUS; run after the other writers.

The files are numbered, not named for their fault, so that a message cannot pass by
quoting the file name.
"""

import hashlib
import sys

from manifest import Manifest

CUT = "truncat|incomplete|cut short|ends early"
PAGE = (
    b"<!DOCTYPE html>\n<html><head><title>404 Not Found</title></head>\n"
    b"<body><p>No such file.</p></body></html>\n"
)


def main():
    manifest = Manifest(sys.argv[1])

    def read(name):
        with open(manifest.path(name), "rb") as stream:
            return stream.read()

    legacy = read("written/torch100_py37/cnn.state.pth")
    archive = read("written/torch160_py37/cnn.state.pth")
    tar = read("written/synthesized_py37/v01_tar.state.pth")
    compressed = read("written/torch100_py37/gzip.state.pth.gz")
    lua = read("written/synthesized_lua/convnet_long8.t7")
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n" % (
        hashlib.sha256(legacy).hexdigest(),
        len(legacy),
    )
    cases = [
        (".pth", legacy[:600], "legacy file truncated inside the pickle", CUT),
        (".pth", legacy[:-6], "legacy file truncated inside the last storage", CUT),
        (".pth", archive[: len(archive) // 2], "zip file truncated: no central directory", CUT),
        (".pth", tar[: tar.index(b"storages") + 600], "tar file truncated inside a member", CUT),
        (".pth.gz", compressed[:-200], "gzip stream truncated", CUT),
        (".t7", lua[:-10], "Torch7 file truncated", CUT),
        (".pth", b"", "the file is empty", "empty|0 bytes"),
        (
            ".pth",
            PAGE,
            "an HTML error page was saved in place of the download",
            "(?<![.])html|web page",
        ),
        (".pth", pointer.encode(), "a Git LFS pointer; `git lfs pull` gets the real file", "lfs"),
    ]
    for number, (suffix, data, cause, pattern) in enumerate(cases, 1):
        name = "damaged/case%d%s" % (number, suffix)
        with open(manifest.path(name), "wb") as stream:
            stream.write(data)
        manifest.add(
            name,
            origin="damaged",
            writer="write_damaged.py",
            format="none",
            tests=cause,
            checks=[{"error": pattern}],
        )


if __name__ == "__main__":
    main()
