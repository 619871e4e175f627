"""The entry point, apart from the platform because SGLang loads it while importing its own."""


def platform_class() -> str:
    return "textgen_cpu_platform.TorchOnlyCpu"
