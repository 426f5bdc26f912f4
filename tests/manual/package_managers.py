"""pip and npm install from a local index, by name and over TLS, under a `network` list.

    python -m pytest tests/manual/package_managers.py

They need npm and openssl, and run in a network namespace of their own.
"""

import json
import os
import sys
import tarfile
import zipfile

import pytest

from aiochild import ChildError, Sandbox, run_sync
from tests.network.conftest import host, world  # noqa: F401  fixtures
from tests.network.support import files, make_certificate
from tests.sandbox.hosts import on_both_mechanisms

INDEX = "index.example.org"
WHEEL = {
    "demo.py": "",
    "demo-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
    "demo-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "demo-1.0.dist-info/RECORD": "",
}


def check_install(servers, folder, argv, installed):
    """Serves `folder / "index"`. The install works only if the list names that server."""
    certificate, context = make_certificate(folder, INDEX)
    servers.serve(443, files(folder / "index", context))
    (work := folder / "work").mkdir()
    variables = {"PATH": os.environ["PATH"], "HOME": str(work)}
    variables |= {"PIP_CERT": str(certificate), "npm_config_cafile": str(certificate)}
    variables |= {"PIP_CONFIG_FILE": "/dev/null", "npm_config_update_notifier": "false"}

    def install(allowed):
        return run_sync(argv, cwd=work, env=variables, sandbox=Sandbox([work], network=[allowed]))

    with pytest.raises(ChildError, match=f"connect {INDEX}:443"):
        install("other.example.org")
    assert servers.asked == []
    assert install(INDEX).denials == ()
    assert (work / installed).exists()


@on_both_mechanisms
def test_pip_install(world, tmp_path):  # noqa: F811
    (project := tmp_path / "index" / "demo").mkdir(parents=True)
    with zipfile.ZipFile(project / "demo-1.0-py3-none-any.whl", "w") as wheel:
        for name, text in WHEEL.items():
            wheel.writestr(name, text)
    argv = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check", "--retries=0"]
    argv += ["--index-url", f"https://{INDEX}/", "--target", "site", "demo"]
    check_install(world, tmp_path, argv, "site/demo.py")


@on_both_mechanisms
def test_npm_install(world, tmp_path):  # noqa: F811
    (index := tmp_path / "index").mkdir()
    package = {"name": "demo", "version": "1.0.0"}
    (tmp_path / "package.json").write_text(json.dumps(package))
    with tarfile.open(index / "demo.tgz", "w:gz") as archive:
        archive.add(tmp_path / "package.json", "package/package.json")
    versions = {"1.0.0": package | {"dist": {"tarball": f"https://{INDEX}/demo.tgz"}}}
    listing = {"name": "demo", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    (index / "demo").write_text(json.dumps(listing))
    argv = ["npm", "install", "--no-audit", "--prefix", ".", f"--registry=https://{INDEX}/", "demo"]
    check_install(world, tmp_path, argv, "node_modules/demo/package.json")
