"""A real OCI registry, the distribution's `docker-registry`, and ORAS to push to it.

with Registry(scratch) as registry:
    registry.push_files("org/name:v1", folder)
    ...  # the model is at oci://{registry.host}/org/name:v1, with model.endpoint set to registry.endpoint
"""

import base64
import json
import os
import re
import subprocess
import time
from pathlib import Path
from typing import Self

from testbed import programs
from testbed.errors import SetupError
from testbed.shell import run

USER, PASSWORD = "reader", "registry-sesame"
_HTPASSWD = f"{USER}:$2b$04$CbJj/IxY0m629hv9fK2d4uJggZLBFK41EwPM.ay5/kULLejIxbv7y\n"  # bcrypt, at its lowest cost
_START_SECONDS = 100


class Registry:
    """Serves plain HTTP on a free port while it is open as a context manager. A private one wants USER and PASSWORD."""

    def __init__(self, scratch: Path, address: str = "127.0.0.1", *, private: bool = False) -> None:
        self._scratch, self._address, self._private = scratch, address, private
        self.host = self.endpoint = ""
        self._oras = programs.oras()  # A test may hide the variables by which it is found or installed.

    @property
    def docker_config(self) -> str:
        """What a pull secret for this registry holds under `.dockerconfigjson`."""
        return json.dumps({"auths": {self.host: {"auth": base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()}}})

    def push_files(self, name: str, folder: Path, *, modelpack: bool = True) -> None:
        """Pushes a folder's files with ORAS, as the raw layers of a ModelPack artifact or in ORAS's own way."""
        files = sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
        options = ["--plain-http", f"--registry-config={self._scratch}/login.json"]
        if modelpack:
            annotations = self._scratch / "annotations.json"
            annotations.write_text(json.dumps({file: {"org.cncf.model.filepath": file} for file in files}))
            options += [
                "--artifact-type=application/vnd.cncf.model.manifest.v1+json",
                f"--annotation-file={annotations}",
            ]
            files = [f"{file}:application/vnd.cncf.model.weight.v1.raw" for file in files]
        run(self._oras, "push", *options, f"{self.host}/{name}", *files, cwd=folder)

    def __enter__(self) -> Self:
        scratch, program = self._scratch, programs.registry()
        (scratch / "htpasswd").write_text(_HTPASSWD)
        login = {"auth": {"htpasswd": {"realm": "testbed", "path": str(scratch / "htpasswd")}}} if self._private else {}
        storage = {"filesystem": {"rootdirectory": str(scratch / "data")}}
        config = {"version": "0.1", "storage": storage, "http": {"addr": f"{self._address}:0"}, **login}
        (scratch / "config.json").write_text(json.dumps(config))
        # It reads any REGISTRY_* variable as a setting.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("REGISTRY_")}
        with (log := scratch / "log").open("w") as output:
            command = [str(program), "serve", str(scratch / "config.json")]
            self._process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        deadline = time.monotonic() + _START_SECONDS
        while not (listening := re.search(r'listening on (\S+:\d+)"', log.read_text())):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.__exit__()
                raise SetupError(f"the registry did not start:\n{log.read_text()}")
            time.sleep(0.01)
        self.host, self.endpoint = listening[1], f"http://{listening[1]}"
        (scratch / "login.json").write_text(self.docker_config)
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
