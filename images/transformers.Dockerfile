# The worker over Transformers, on a vendor's PyTorch image. From the repository's root:
#   docker build -f images/transformers.Dockerfile -t textgen-transformers:0.2.0 .
# The base needs Python 3.11 or later as `python3`, with pip. One that has no PyTorch gets the CPU build.
#   AMD: --build-arg BASE=rocm/pytorch:TAG, with the tag for your ROCm driver
#   CPU: --build-arg BASE=python:3.11-slim-bookworm
ARG BASE=pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime

FROM ${BASE} AS wheel
ENV PIP_BREAK_SYSTEM_PACKAGES=1
COPY requirements/dev.txt /tmp/dev.txt
RUN python3 -m pip install --no-cache-dir --constraint /tmp/dev.txt hatchling
COPY . /src
RUN cd /src && python3 -m hatchling build --target wheel --directory /wheel

FROM ${BASE}
LABEL org.opencontainers.image.title="textgen-transformers" org.opencontainers.image.licenses="Apache-2.0"
# Into the base's own Python, where the vendor's PyTorch is. Dependencies come first, so that a change to our code
# rebuilds one small layer.
ARG PIP_BREAK_SYSTEM_PACKAGES=1
ARG PIP_NO_CACHE_DIR=1
ARG UV_NO_CACHE=1
ARG UV_COMPILE_BYTECODE=1
COPY scripts/install_torch.py requirements/image.txt requirements/transformers.txt /opt/textgen/
RUN python3 /opt/textgen/install_torch.py \
 && python3 -m pip install --requirement /opt/textgen/image.txt --requirement /opt/textgen/transformers.txt
COPY --from=wheel /wheel /opt/textgen/wheel
RUN python3 -m pip install --no-deps --no-index /opt/textgen/wheel/*.whl \
 && python3 -c "import textgen_runtime.worker.__main__, textgen_runtime.worker.backends.transformers"
ENV PYTHONUNBUFFERED=1 HOME=/tmp USER=textgen
USER 65532:65532
ENTRYPOINT ["python3", "-m", "textgen_runtime.worker", "--backend=transformers"]
