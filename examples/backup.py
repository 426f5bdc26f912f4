"""`tar | gzip | tee | sha256sum`: writes an archive and its checksum in one pass.

python backup.py [FOLDER [ARCHIVE]]
"""

import asyncio
import sys
import tempfile
from pathlib import Path

import aiochild


async def back_up(folder: Path, archive: Path) -> None:
    result = await aiochild.pipeline(
        ["tar", "-C", folder, "-cf", "-", "."],
        ["gzip", "-n"],
        ["tee", "--", archive],
        ["sha256sum"],
        text=True,
        timeout=3600,
    )
    print(f"sha256 {result.stdout.split()[0]}, {archive.stat().st_size} bytes")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
        archive = Path(sys.argv[2]) if len(sys.argv) > 2 else Path(scratch, "backup.tar.gz")
        asyncio.run(back_up(folder, archive))
