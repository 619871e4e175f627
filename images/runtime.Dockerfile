# The operator and the in-pod runtime, in one image. Build it from the repository's root: `make images`.
# Any base will do that has Python 3.11 or later as `python3`, with its venv module.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS wheel
COPY requirements/dev.txt /tmp/dev.txt
RUN python3 -m venv /opt/build && /opt/build/bin/pip install --no-cache-dir --constraint /tmp/dev.txt hatchling
COPY . /src
RUN cd /src && /opt/build/bin/hatchling build --target wheel --directory /wheel

FROM ${BASE}
LABEL org.opencontainers.image.title="textgen" org.opencontainers.image.licenses="Apache-2.0"
ENV PATH=/opt/textgen/bin:$PATH PYTHONUNBUFFERED=1
# A pod with a read-only root cannot keep bytecode. pip compiles what it installs, but Python's own images ship none
# for the standard library. Unlike `-m compileall`, the function does not fail on a file that is not valid Python.
RUN python3 -c "import compileall, re, sysconfig; \
compileall.compile_dir(sysconfig.get_path('stdlib'), rx=re.compile('/(site-packages|tests?)/'), quiet=1)"
# Dependencies come first, so a change to our code rebuilds one small layer.
COPY requirements/image.txt /opt/textgen/requirements.txt
RUN python3 -m venv /opt/textgen && pip install --no-cache-dir --no-deps --requirement /opt/textgen/requirements.txt
COPY --from=wheel /wheel /opt/textgen/wheel
RUN pip install --no-cache-dir --no-deps --no-index /opt/textgen/wheel/*.whl && pip check
# A number, because the kubelet cannot tell that a named user is not root.
USER 65532:65532
ENTRYPOINT ["textgen"]
