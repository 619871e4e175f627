"""The scheduler's numbers, under vLLM's names, so that one dashboard or autoscaler serves both."""

from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from textgen_runtime.worker.decoding.scheduler import Scheduler


class Metrics(Collector):
    def __init__(self, scheduler: Scheduler, model: str) -> None:
        self._scheduler = scheduler
        self._model = model

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        scheduler, totals = self._scheduler, self._scheduler.totals
        for kind, name, meaning, value in (
            (GaugeMetricFamily, "num_requests_running", "Requests in the batch.", len(scheduler.running)),
            (GaugeMetricFamily, "num_requests_waiting", "Requests that wait for room in it.", len(scheduler.waiting)),
            (GaugeMetricFamily, "kv_cache_usage_perc", "The share of the KV cache in use.", scheduler.cache_usage),
            (CounterMetricFamily, "prompt_tokens", "Prompt tokens computed.", totals.prompt_tokens),
            (CounterMetricFamily, "generation_tokens", "Tokens generated.", totals.generation_tokens),
            (CounterMetricFamily, "num_preemptions", "Times that a request gave up its cache.", totals.preemptions),
        ):
            family = kind(f"vllm:{name}", meaning, labels=["model_name"])
            family.add_metric([self._model], value)
            yield family
