# The worker over MindFormers, on Huawei's image. From the repository's root, on a machine of the nodes' architecture:
#   docker build -f images/mindformers.Dockerfile -t textgen-mindformers:0.2.0 .
# The base needs Python 3.11 as `python3`, with pip, and libgomp. One that has no MindFormers gets it.
#   Atlas A3: --build-arg BASE=swr.cn-south-1.myhuaweicloud.com/ascendhub/mindformers:1.9.0-a3-ubuntu22.04-py3.11
#   CPU:      --build-arg BASE=python:3.11-bookworm
ARG BASE=swr.cn-south-1.myhuaweicloud.com/ascendhub/mindformers:1.9.0-910b-ubuntu22.04-py3.11

FROM ${BASE} AS wheel
ENV PIP_BREAK_SYSTEM_PACKAGES=1
COPY requirements/dev.txt /tmp/dev.txt
RUN python3 -m pip install --no-cache-dir --constraint /tmp/dev.txt hatchling
COPY . /src
RUN cd /src && python3 -m hatchling build --target wheel --directory /wheel

FROM ${BASE}
LABEL org.opencontainers.image.title="textgen-mindformers" org.opencontainers.image.licenses="Apache-2.0"
ARG PIP_BREAK_SYSTEM_PACKAGES=1
ARG PIP_NO_CACHE_DIR=1
# Only what the worker imports, so that the vendor's packages stay as they are.
COPY requirements/mindformers.txt /opt/textgen/
RUN python3 -m pip install --requirement /opt/textgen/mindformers.txt
COPY --from=wheel /wheel /opt/textgen/wheel
RUN python3 -m pip install --no-deps --no-index /opt/textgen/wheel/*.whl \
 && python3 -c "import textgen_runtime.worker.__main__, textgen_runtime.worker.backends.mindformers"
ENV PYTHONUNBUFFERED=1 HOME=/tmp USER=textgen
USER 65532:65532
# An Ascend pod passes its whole command line as arguments, to be run with CANN's variables set.
ENTRYPOINT ["bash", "-c", "for f in /usr/local/Ascend/{ascend-toolkit,nnal/atb}/set_env.sh; do [ ! -f $f ] || . $f ''; done; exec \"$@\"", "--"]
CMD ["python3", "-m", "textgen_runtime.worker", "--help"]
