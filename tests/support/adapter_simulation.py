"""A Simulation whose hub has adapters, and whose pods warm them."""

import json
from dataclasses import replace

from tests.support.simulation import Simulation
from textgen_runtime.models.lora import Lora
from textgen_runtime.protocol.adapters import AdapterReport
from textgen_runtime.protocol.pod import LiveConfig
from textgen_runtime.protocol.weights import Failure, Report

DOES_NOT_LOAD = "does-not-load"
"""As a revision."""
_LOAD_FAILED = Failure(reason="LoadFailed", message="the engine did not load it", permanent=True)


class AdapterSimulation(Simulation):
    def __init__(self, devices=2):
        super().__init__(devices)
        self.loras = {}
        """What inspection finds at a URI. Any other has rank 8."""
        self.inspected = []

    def end_job(self, *, job, **outcome):
        super().end_job(job=job, **outcome)
        command = job["spec"]["template"]["spec"]["containers"][0]["command"]
        request = next((json.loads(each.partition("=")[2]) for each in command if "--request=" in each), {})
        if request.get("format") == "lora" and not outcome.get("failure"):
            self.inspected.append(request["uri"])
            container = self.pods[-1].containers["inspect"]
            inspection = Report.model_validate_json(container.exit.message).inspection
            report = Report(
                inspection=inspection.model_copy(update={"lora": self.loras.get(request["uri"], Lora(rank=8))})
            )
            ended = replace(container, exit=replace(container.exit, message=report.encode().decode()))
            self.pods[-1] = replace(self.pods[-1], containers={"inspect": ended})

    def live_of(self, pod):
        return LiveConfig.model_validate_json(self.settings_of[pod.name])

    def _runtime(self, pod):
        answer = super()._runtime(pod)
        if pod.name not in self.settings_of:
            return answer
        live = self.live_of(pod)
        pins = [*live.adapters, *live.fallback_adapters]
        reports = [
            AdapterReport(id=pin.id, state="Failed", failure=_LOAD_FAILED)
            if pin.commit == DOES_NOT_LOAD
            else AdapterReport(id=pin.id, state="Ready")
            for pin in pins
        ]
        names = sorted({pin.name for pin in pins if pin.commit != DOES_NOT_LOAD})
        return answer.model_copy(update={"adapters": names, "adapter_reports": reports})
