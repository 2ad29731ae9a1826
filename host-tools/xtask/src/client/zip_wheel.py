"""Zips a wheel's files with their RECORD, into bytes that depend on those files alone.

Usage: zip_wheel.py FOLDER WHEEL
"""

import base64
import hashlib
import sys
import zipfile
from pathlib import Path


def add(wheel: zipfile.ZipFile, name: str, contents: bytes) -> None:
    entry = zipfile.ZipInfo(name, (2020, 1, 1, 0, 0, 0))
    entry.external_attr = (0o100755 if ".data/scripts/" in name else 0o100644) << 16
    wheel.writestr(entry, contents, zipfile.ZIP_DEFLATED)


def main(folder: Path, out: Path) -> None:
    (info,) = folder.glob("*.dist-info")
    record = ""
    with zipfile.ZipFile(out, "w") as wheel:
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            name, contents = path.relative_to(folder).as_posix(), path.read_bytes()
            digest = base64.urlsafe_b64encode(hashlib.sha256(contents).digest())
            record += f"{name},sha256={digest.decode().rstrip('=')},{len(contents)}\n"
            add(wheel, name, contents)
        name = f"{info.name}/RECORD"
        add(wheel, name, f"{record}{name},,\n".encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
