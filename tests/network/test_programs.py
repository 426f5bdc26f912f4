"""Real programs, by name and over TLS, with no set-up. The slower ones are in tests/manual."""

import subprocess

import pytest

from aiochild import Sandbox, run_sync
from tests.network.support import files, make_certificate, on_each_mechanism
from tests.sandbox.support import needs

INDEX = "index.example.org"
pytestmark = needs("openssl")


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"), INDEX)


@needs("curl")
@on_each_mechanism
def test_curl(world, tls, tmp_path):
    (tmp_path / "file").write_text("content\n")
    world.serve(80, files(tmp_path))
    world.serve(443, files(tmp_path, tls[1]))
    urls = [f"{scheme}://{INDEX}/file" for scheme in ("https", "http", "http")]
    refused = ["https://other.example.org/", f"http://{INDEX}:8080/"]
    for options, first in ([], "other.example.org:443"), (["--noproxy", "*"], "other.example.org"):
        argv = ["curl", "-qsf", "--cacert", tls[0], *options, *urls, *refused]
        result = run_sync(argv, sandbox=Sandbox(network=[INDEX]), check=False)
        assert result.stdout == b"content\n" * 3
        assert [each.target for each in result.denials] == [first, f"{INDEX}:8080"]


@needs("git")
@on_each_mechanism
def test_git_clone(world, tls, tmp_path):
    script = """git init -q source && cd source && echo content >file && git add file &&
        git -c user.name=a -c user.email=a@example.org commit -qm first && git update-server-info"""
    subprocess.run(script, shell=True, cwd=tmp_path, check=True)
    world.serve(443, files(tmp_path / "source", tls[1]))
    argv = ["git", "clone", f"https://{INDEX}/.git", tmp_path / "copy"]
    box = Sandbox([tmp_path], network=[INDEX])
    assert run_sync(argv, sandbox=box, extra_env={"GIT_SSL_CAINFO": str(tls[0])}).denials == ()
    assert (tmp_path / "copy" / "file").read_text() == "content\n"


@needs("node")
@on_each_mechanism
def test_nodes_fetch(world, tls, tmp_path):
    (tmp_path / "file").write_text("content")
    world.serve(443, files(tmp_path, tls[1]))
    code = f"""for (const name of ["{INDEX}", "other.example.org"]) console.log(
        await fetch(`https://${{name}}/file`).then(got => got.text(), error => error.cause.code))"""
    result = run_sync(
        ["node", "--input-type=module", "-e", code],
        sandbox=Sandbox(network=[INDEX]),
        extra_env={"NODE_EXTRA_CA_CERTS": str(tls[0])},
    )
    assert result.stdout == b"content\nENOTFOUND\n"
    assert result.denials == (("resolve", "other.example.org"),)
