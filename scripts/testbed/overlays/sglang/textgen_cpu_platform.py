# mypy: disable-error-code="import-not-found, misc"
"""An SGLang platform for any CPU.

SGLang's own CPU platform needs a kernel library that is published for no CPU. As an out-of-tree
platform it falls back to the PyTorch form of each layer instead.
"""

from sglang.srt.platforms import cpu, device_mixin, interface


class TorchOnlyCpu(cpu.CpuDeviceMixin, interface.SRTPlatform):
    _enum = device_mixin.PlatformEnum.OOT

    def is_pin_memory_available(self, device: object = None) -> bool:
        return False

    def get_default_attention_backend(self) -> str:
        return "torch_native"
