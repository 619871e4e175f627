"""The real gateway before real fronts, in this process, with a stand-in for each one's Service."""

import asyncio
import contextlib
import itertools

from tests.support import background
from tests.support.front import LocalFront
from tests.support.pooling_engine import PoolingEngine
from tests.support.router import Pod
from tests.support.scripted_engine import ScriptedEngine
from tests.support.secret import Secret
from textgen_runtime.protocol.gateway import GatewayConfig
from textgen_runtime.router.config_file import ConfigFile
from textgen_runtime.router.gateway.app import Gateway
from textgen_runtime.router.program import Program


def bearer(key):
    return {"authorization": f"Bearer {key}"}


class ClusterIp:
    """It gives each new connection to the next of its pods, as kube-proxy does, and keeps all that they were sent."""

    def __init__(self, name, secret):
        self.pods, self.received, self.hangs = [], bytearray(), False
        self._turns, self._writers = itertools.count(), []
        self._server = background.run(asyncio.start_server(self._join, "127.0.0.1", 0))
        address = {"host": "localhost", "port": self._server.sockets[0].getsockname()[1]}
        self.entry = {"name": name, "identity": f"team/{name}", "models": [name], "keys": secret, **address}

    def close(self):
        for each in (self._server, *self._writers):
            background.loop().call_soon_threadsafe(each.close)

    async def _join(self, from_client, to_client):
        self._writers.append(to_client)
        if self.hangs:
            return
        with contextlib.closing(to_client), contextlib.suppress(ConnectionError):
            if self.pods:
                pod = self.pods[next(self._turns) % len(self.pods)]
                from_pod, to_pod = await asyncio.open_connection(pod.address.host, pod.port)
                await asyncio.gather(_copy(from_client, to_pod, self.received), _copy(from_pod, to_client, bytearray()))


async def _copy(reader, writer, kept):
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        while (data := await reader.read(65536)) and not writer.is_closing():
            kept += data
            writer.write(data)
            await writer.drain()


class LocalGateway(LocalFront):
    """It is called and watched as a front is."""

    def __init__(self, folder, services, settings):
        super().__init__("", folder, live=_table(services, settings))

    def serve(self, *services, **settings):
        self.reconfigure(_table(services, settings))

    def models(self, key=None):
        reply = self.api.get("/v1/models", headers=key and bearer(key))
        return [card["id"] for card in reply.json()["data"]] if reply.is_success else reply.status_code

    def _make(self, keys):
        return Program(Gateway(ConfigFile(self.live_file, GatewayConfig)))


def _table(services, settings):
    return {"services": [each.entry for each in services], **settings}


class Namespace(contextlib.ExitStack):
    """Starts services and gateways, and stops them all at its end."""

    def __init__(self, folder):
        super().__init__()
        self._folders = (folder / f"part-{number}" for number in itertools.count())

    def secret(self, key):
        secret = Secret(next(self._folders))
        secret.write(caller=key)
        return secret

    def service(self, name, key=None, *, replicas=1, **config):
        service = self.enter_context(contextlib.closing(ClusterIp(name, key and f"secret-of-{key}")))
        service.secret = key and self.secret(key)
        service.pods += [self.pod(name, service.secret, **config) for _ in range(replicas)]
        return service

    def pod(self, name, secret=None, *, knows_proofs=True, **config):
        engine = self.enter_context(PoolingEngine("vllm") if "task" in config else ScriptedEngine())
        identity = f"team/{name}" if knows_proofs else None
        keys = secret and secret.folder
        pod = Pod(engine, self._new_folder(), LocalFront.address, identity, served_name=name, keys=keys, **config)
        return self.enter_context(pod)

    def gateway(self, *services, **settings):
        return self.enter_context(LocalGateway(self._new_folder(), services, settings))

    def _new_folder(self):
        (folder := next(self._folders)).mkdir()
        return folder
