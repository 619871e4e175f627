"""The real router before real fronts, in this process. Each pod has an address of its own on loopback."""

import contextlib
import itertools
import socket

from tests.support import background
from tests.support.background import PATIENCE_SECONDS, until
from tests.support.front import FrontProcess, LocalFront
from tests.support.scripted_engine import ScriptedEngine
from textgen_runtime.protocol.pod import IDENTITY_FILE, State
from textgen_runtime.protocol.router import RouterConfig
from textgen_runtime.router.config_file import ConfigFile
from textgen_runtime.router.program import Program
from textgen_runtime.router.service import ServiceRouter
from textgen_runtime.server.front import Address

SERVICE = "team/smol"


class LocalRouter(LocalFront):
    """It is called and watched as a front is. Its live config is a RouterConfig as in YAML."""

    def __init__(self, folder, settings, keys=None):
        self.settings = settings
        super().__init__("", folder, live=settings, keys=keys)

    def change(self, **fields):
        self.settings = self.settings | fields
        self.reconfigure(self.settings)

    def _make(self, keys):
        return Program(ServiceRouter(ConfigFile(self.live_file, RouterConfig), keys))


class RouterProcess(FrontProcess):
    LINGER_SECONDS = 0

    def _program(self):
        return ["textgen_runtime.router", f"--config={self.live_file}"]


class Pod(LocalFront):
    """A front with a scripted engine of its own. It is ready once entered, and its engine has forgotten the warmup."""

    def __init__(self, engine, folder, address, service, **config):
        super().__init__(engine.url, folder, **{"warmup": {"builtin": False}} | config)
        self.engine, self.address = engine, address
        if service:
            (folder / IDENTITY_FILE).write_text(service)

    def kill(self):
        self.__exit__()

    def _start(self, stack):
        ports = super()._start(stack)
        self._warm.result(PATIENCE_SECONDS)
        return ports

    def _make(self, keys):
        front = super()._make(keys)
        self._warm = background.begin(self._forget_warmup(front.lifecycle))
        return front

    async def _forget_warmup(self, lifecycle):
        """On the front's own loop, because a router sends what it holds as soon as the pod is ready."""
        while lifecycle.state is not State.READY:
            await lifecycle.changed()
        self.engine.requests.clear()


class Site(contextlib.ExitStack):
    """Starts pods and routers, and stops them all at its end. Routers list HOSTS, whether or not a pod is there."""

    HOSTS = ("127.0.0.2", "127.0.0.3", "127.0.0.4")
    CANARY_HOST = "127.0.0.5"

    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self._numbers = itertools.count()
        self._hosts = iter(self.HOSTS)
        self._ports = [self._reserved_port(), self._reserved_port()]

    def side(self, *hosts, **fields):
        return {"hosts": hosts, "port": self._ports[0], "adminPort": self._ports[1], **fields}

    def pod(self, host=None, *, service=SERVICE, **config):
        engine = self.enter_context(ScriptedEngine())
        address = Address(host or next(self._hosts), *self._ports)
        return self.enter_context(Pod(engine, self._new_folder(), address, service, **config))

    def settings(self, **fields):
        return {"service": SERVICE, "servedName": "smol", "stable": self.side(*self.HOSTS), **fields}

    def router(self, keys=None, **fields):
        return self._once_ready(LocalRouter(self._new_folder(), self.settings(**fields), keys))

    def router_process(self, keys=None):
        return self._once_ready(RouterProcess("", self._new_folder(), live=self.settings(), keys=keys))

    def _once_ready(self, router):
        self.enter_context(router)
        until(lambda: router.admin.get("/readyz").is_success)
        return router

    def _new_folder(self):
        folder = self._folder / f"program-{next(self._numbers)}"
        folder.mkdir()
        return folder

    def _reserved_port(self):
        holder = self.enter_context(socket.socket())
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]
