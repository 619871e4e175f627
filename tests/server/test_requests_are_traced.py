"""Against OTLP receivers in the test, through the SDK's own exporters."""

import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.support import background
from tests.support.background import until
from tests.support.front import CHAT
from tests.support.scripted_engine import ScriptedEngine
from tests.support.secret import Secret
from textgen_runtime.server.tracing import TracingError

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACED = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "vendor=1"}


class Receiver(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.batches = []

    def Export(self, request, context):
        self.batches += request.resource_spans
        return trace_service_pb2.ExportTraceServiceResponse()

    async def post(self, request):
        self.Export(trace_service_pb2.ExportTraceServiceRequest.FromString(await request.read()), None)
        return web.Response()

    def spans(self, count):
        """By start, once there are that many."""

        def so_far():
            return [span for batch in self.batches for scope in batch.scope_spans for span in scope.spans]

        until(lambda: len(so_far()) >= count)
        return sorted(so_far(), key=lambda span: span.start_time_unix_nano)


class EngineThatNotesHeaders(ScriptedEngine):
    async def _generate(self, request):
        self.headers.append(request.headers)
        return await super()._generate(request)


@pytest.fixture
def engine():
    with EngineThatNotesHeaders() as running:
        running.headers = []
        yield running


@contextlib.contextmanager
def over_grpc(receiver):
    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(receiver, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield port
    server.stop(0)


@contextlib.contextmanager
def over_http(receiver):
    app = web.Application()
    app.add_routes([web.post("/v1/traces", receiver.post)])
    background.run((runner := web.AppRunner(app)).setup())
    background.run(web.TCPSite(runner, "127.0.0.1", 0).start())
    yield runner.addresses[0][1]
    background.run(runner.cleanup())


@pytest.fixture
def receiver(request, monkeypatch):
    receiver, protocol = Receiver(), getattr(request, "param", "")
    with (over_grpc if protocol == "grpc" else over_http)(receiver) as port:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
        monkeypatch.setenv("no_proxy", "*")
        yield receiver


def attributes(holder):
    def plain(value):
        kind = value.WhichOneof("value")
        return list(map(plain, value.array_value.values)) if kind == "array_value" else getattr(value, kind)

    return {each.key: plain(each.value) for each in holder.attributes}


@pytest.mark.parametrize("receiver", ["http/protobuf", "grpc"], indirect=True)
def test_one_trace_spans_a_retry_and_reaches_the_engine(engine, receiver, serve, tmp_path):
    (secret := Secret(tmp_path / "keys")).write(alice="SECRET-key")
    front = serve(keys=secret.folder)
    engine.script("SECRET reply", "SECRET")
    private = [{"role": "user", "content": "SECRET prompt"}]
    front.chat(TRACED | {"x-api-key": "SECRET-key"}, messages=private, regex="SECRET", max_tokens=9).raise_for_status()

    request, failed, passed = spans = receiver.spans(3)
    assert {span.trace_id.hex() for span in spans} == {TRACE}
    assert [span.parent_span_id for span in spans] == [bytes.fromhex(PARENT), request.span_id, request.span_id]
    assert [(span.name, span.kind, span.status.code) for span in spans] == [
        (f"POST {CHAT}", Span.SPAN_KIND_SERVER, Status.STATUS_CODE_UNSET),
        ("chat smol", Span.SPAN_KIND_CLIENT, Status.STATUS_CODE_ERROR),
        ("chat smol", Span.SPAN_KIND_CLIENT, Status.STATUS_CODE_UNSET),
    ]
    assert [(sent["traceparent"], sent["tracestate"]) for sent in list(engine.headers)[-2:]] == [
        (f"00-{TRACE}-{span.span_id.hex()}-01", "vendor=1") for span in (failed, passed)
    ]
    assert attributes(failed)["error.type"] == "constraint_violation"
    common = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "smol",
        "gen_ai.request.max_tokens": 9,
        "gen_ai.response.finish_reasons": ["stop"],
    }
    assert attributes(passed).items() >= (common | {"gen_ai.usage.output_tokens": 1, "textgen.attempt": 2}).items()
    assert attributes(request).items() >= (common | {"gen_ai.usage.output_tokens": 2, "textgen.key": "alice"}).items()
    assert attributes(receiver.batches[0].resource)["service.name"] == "smol"
    assert "SECRET" not in str(receiver.batches)


def test_the_standard_variables_hold_and_only_sampled_requests_are_sent(receiver, serve, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "mine")
    front = serve()
    front.api.get("/health")
    front.chat({"traceparent": f"00-{TRACE}-{PARENT}-00", "tracestate": "SECRET", "baggage": "SECRET,a=SECRET b"})
    assert "SECRET" not in caplog.text
    assert front.chat({"traceparent": "not one"}, temperature=9).status_code == 400
    (refused,) = receiver.spans(1)
    assert (attributes(refused)["error.type"], refused.parent_span_id) == ("invalid_request", b"")
    assert attributes(receiver.batches[0].resource)["service.name"] == "mine"


@pytest.mark.parametrize(
    ("name", "value"),
    [("OTEL_EXPORTER_OTLP_ENDPOINT", ""), ("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_EXPORTER", "none")],
)
def test_it_is_off_unless_asked_for(engine, receiver, serve, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert serve().chat(TRACED).status_code == 200
    assert "traceparent" not in engine.headers[-1]


def test_the_front_does_not_import_the_sdk_by_itself():
    script = "import sys, textgen_runtime.server.__main__; print(*sys.modules)"
    assert "opentelemetry" not in subprocess.check_output([sys.executable, "-c", script], text=True)


@pytest.mark.parametrize("name", ["OTEL_EXPORTER_OTLP_PROTOCOL", "OTEL_TRACES_EXPORTER"])
def test_a_setting_that_cannot_be_honoured_is_named(receiver, serve, monkeypatch, name):
    monkeypatch.setenv(name, "pigeon")
    with pytest.raises(TracingError, match=f"{name}.*pigeon"):
        serve()
