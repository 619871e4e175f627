"""On SGLang's PYTHONPATH: keeps its LoRA code from asking for pinned memory, which a PyTorch with no device refuses."""

from importlib.machinery import SourceFileLoader

_get_code = SourceFileLoader.get_code


def get_code(loader, name):
    if not name.startswith("sglang.srt.lora."):
        return _get_code(loader, name)
    source = loader.get_source(name).replace("pin_memory=True", "pin_memory=False").replace(".pin_memory()", "")
    return loader.source_to_code(source, loader.path)


SourceFileLoader.get_code = get_code
