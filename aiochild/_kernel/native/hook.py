"""The hatchling build hook. It runs at build time, and is not part of the wheel."""

from __future__ import annotations

import runpy
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_NATIVE = "aiochild/_kernel/native"


class NativeHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux":
            raise RuntimeError(f"aiochild needs Linux, and this is {sys.platform}")
        native = Path(self.root, _NATIVE)
        # Run by path: the package cannot be imported until it is built.
        tools = runpy.run_path(str(native / "compile.py"))
        self._folder = tempfile.TemporaryDirectory()
        compiler = tools["Compiler"](Path(self._folder.name))
        objects = compiler.child_objects()
        programs = compiler.keeper(objects), compiler.supervisor(objects)
        for product in filter(None, (compiler.extension(objects), *programs)):
            if version == "editable":
                # Replace, never overwrite: a running process may have the old file mapped.
                staged = Path(shutil.copy(product, native / f"{product.name}.new"))
                staged.replace(native / product.name)
            else:
                build_data["force_include"][str(product)] = (
                    f"aiochild/_kernel/native/{product.name}"
                )
        build_data["pure_python"] = False
        if tools["FREE_THREADED"]:
            build_data["infer_tag"] = True
        else:
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data["tag"] = f"cp311-abi3-{platform}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
