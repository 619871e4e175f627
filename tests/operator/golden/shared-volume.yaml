apiVersion: batch/v1
kind: Job
metadata:
  name: smol-inspect-9c653c5-1
  labels:
    textgen.dev/service: smol
    textgen.dev/component: inspect
    app.kubernetes.io/name: textgen
    app.kubernetes.io/managed-by: textgen-operator
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 600
  template:
    metadata:
      labels:
        textgen.dev/service: smol
        textgen.dev/component: inspect
        app.kubernetes.io/name: textgen
        app.kubernetes.io/managed-by: textgen-operator
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      restartPolicy: Never
      containers:
      - name: inspect
        image: textgen:0.2.0
        imagePullPolicy: IfNotPresent
        command:
        - python
        - -m
        - textgen_runtime.weights
        - inspect
        - --request={"version":1,"uri":"hf://HuggingFaceTB/SmolLM2-135M-Instruct","trustRemoteCode":false,"format":"huggingface"}
        resources:
          requests:
            cpu: 100m
            memory: 128Mi
          limits:
            memory: 512Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        terminationMessagePolicy: FallbackToLogsOnError
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: smol-textgen
  labels:
    textgen.dev/service: smol
    textgen.dev/component: server
    app.kubernetes.io/name: textgen
    app.kubernetes.io/managed-by: textgen-operator
data:
  ecfffe8736.json: '{"version":1,"generation":{},"guided":{},"limits":{}}'
---
apiVersion: v1
kind: Service
metadata:
  name: smol
  labels:
    textgen.dev/service: smol
    textgen.dev/component: server
    app.kubernetes.io/name: textgen
    app.kubernetes.io/managed-by: textgen-operator
spec:
  type: ClusterIP
  ipFamilyPolicy: PreferDualStack
  selector:
    textgen.dev/service: smol
    textgen.dev/component: server
  ports:
  - name: http
    port: 80
    targetPort: 8000
    protocol: TCP
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: smol-eb54d56949
  labels:
    textgen.dev/service: smol
    textgen.dev/component: store
    app.kubernetes.io/name: textgen
    app.kubernetes.io/managed-by: textgen-operator
  annotations:
    textgen.dev/disposable: 'true'
spec:
  accessModes:
  - ReadWriteMany
  resources:
    requests:
      storage: 18Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: smol-fetch-113277a-1
  labels:
    textgen.dev/service: smol
    textgen.dev/component: fetch
    app.kubernetes.io/name: textgen
    app.kubernetes.io/managed-by: textgen-operator
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        textgen.dev/service: smol
        textgen.dev/component: fetch
        app.kubernetes.io/name: textgen
        app.kubernetes.io/managed-by: textgen-operator
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
      volumes:
      - name: store
        persistentVolumeClaim:
          claimName: smol-eb54d56949
      restartPolicy: Never
      containers:
      - name: fetch
        image: textgen:0.2.0
        imagePullPolicy: IfNotPresent
        command:
        - python
        - -m
        - textgen_runtime.weights
        - fetch
        - --request={"version":1,"uri":"hf://HuggingFaceTB/SmolLM2-135M-Instruct","trustRemoteCode":false,"format":"huggingface"}
        - --revision=c0ffee
        - --store=/var/lib/textgen/models
        - --progress-port=9090
        resources:
          requests:
            cpu: 100m
            memory: 128Mi
          limits:
            memory: 512Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - name: store
          mountPath: /var/lib/textgen/models
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: smol
  labels:
    textgen.dev/service: smol
    textgen.dev/component: server
    app.kubernetes.io/name: textgen
    app.kubernetes.io/managed-by: textgen-operator
spec:
  replicas: 1
  selector:
    matchLabels:
      textgen.dev/service: smol
      textgen.dev/component: server
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  revisionHistoryLimit: 2
  progressDeadlineSeconds: 2147483647
  template:
    metadata:
      labels:
        textgen.dev/service: smol
        textgen.dev/component: server
        app.kubernetes.io/name: textgen
        app.kubernetes.io/managed-by: textgen-operator
        textgen.dev/template: ecfffe8736
      annotations:
        textgen.dev/server.json: '{"version":1,"engine":"vllm","engineUrl":"http://127.0.0.1:8001","servedName":"smol","modelId":"HuggingFaceTB/SmolLM2-135M-Instruct","weightsDir":"/var/lib/textgen/models/hf-HuggingFaceTB-SmolLM2-135M-Instruct-2101f902cd2c2cc481c7","toolParser":false,"warmup":{},"drainSeconds":570,"hangSeconds":300.0}'
        kubectl.kubernetes.io/default-container: engine
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
      volumes:
      - name: store
        persistentVolumeClaim:
          claimName: smol-eb54d56949
      - name: settings
        downwardAPI:
          items:
          - path: server.json
            fieldRef:
              apiVersion: v1
              fieldPath: metadata.annotations['textgen.dev/server.json']
      - name: live
        configMap:
          name: smol-textgen
      - name: runtime-tmp
        emptyDir: {}
      - name: engine-tmp
        emptyDir: {}
      - name: shm
        emptyDir:
          medium: Memory
      terminationGracePeriodSeconds: 595
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            textgen.dev/service: smol
            textgen.dev/component: server
      initContainers:
      - name: fetch
        image: textgen:0.2.0
        imagePullPolicy: IfNotPresent
        command:
        - python
        - -m
        - textgen_runtime.weights
        - fetch
        - --request={"version":1,"uri":"hf://HuggingFaceTB/SmolLM2-135M-Instruct","trustRemoteCode":false,"format":"huggingface"}
        - --revision=c0ffee
        - --store=/var/lib/textgen/models
        - --progress-port=9090
        resources:
          requests:
            cpu: 100m
            memory: 128Mi
          limits:
            memory: 512Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - name: store
          mountPath: /var/lib/textgen/models
        env:
        - name: TEXTGEN_COMPILE_CACHE
          value: /var/lib/textgen/models/.compiled/hf-HuggingFaceTB-SmolLM2-135M-Instruct-2101f902cd2c2cc481c7/default.smol
      containers:
      - name: runtime
        image: textgen:0.2.0
        imagePullPolicy: IfNotPresent
        command:
        - python
        - -m
        - textgen_runtime.server
        - --config=/etc/textgen/settings/server.json
        - --live-config=/etc/textgen/live/ecfffe8736.json
        resources:
          requests:
            cpu: 100m
            memory: 256Mi
          limits:
            memory: 2Gi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        terminationMessagePolicy: FallbackToLogsOnError
        ports:
        - name: http
          containerPort: 8000
        - name: admin
          containerPort: 9090
        readinessProbe:
          httpGet:
            path: /readyz
            port: 9090
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 3
        livenessProbe:
          httpGet:
            path: /healthz
            port: 9090
          initialDelaySeconds: 120
          periodSeconds: 10
          timeoutSeconds: 15
          failureThreshold: 6
          terminationGracePeriodSeconds: 5
        lifecycle:
          preStop:
            exec:
              command:
              - python3
              - -ISc
              - "import os, signal\nhandled = int(open(\"/proc/1/status\").read().split(\"SigCgt:\")[1].split()[0], 16)\n\
                if not handled >> signal.SIGTERM - 1 & 1:\n    os.kill(1, signal.SIGINT)\n"
        volumeMounts:
        - name: store
          mountPath: /var/lib/textgen/models
          readOnly: true
        - name: settings
          mountPath: /etc/textgen/settings
          readOnly: true
        - name: live
          mountPath: /etc/textgen/live
          readOnly: true
        - name: runtime-tmp
          mountPath: /tmp
      - name: engine
        image: vllm/vllm-openai-cpu:v0.32.0
        command:
        - python3
        - -c
        - "\"\"\"Runs an engine with what an earlier pod compiled, and leaves what this one compiles for later pods.\n\nThe\
          \ engine works on a copy in its own pod, and the volume holds one archive of that, written when the pod first turns\n\
          ready. So replicas never write the same file, nothing that a request caused is kept, and a volume that is full or\n\
          read-only costs only time. The vendor's image has none of our files, so this text is in the container's command\
          \ and\nneeds only Python.\n\"\"\"\n\nimport contextlib\nimport gzip\nimport hashlib\nimport http.client\nimport\
          \ json\nimport os\nimport shutil\nimport sys\nimport tarfile\nimport time\nfrom pathlib import Path\n\n_MOST_BYTES\
          \ = 2 * 2**30\n_MOST_ARCHIVES = 3  # for each rank: enough for a canary, going back, or a second kind of node\n\
          _ABANDONED_SECONDS = 3600\n_TRIES = 5\n\n\ndef main(settings: dict[str, str], variables: dict[str, str], command:\
          \ list[str]) -> None:\n    local = Path(settings[\"local\"])\n    rank = next((each.partition(\"=\")[2] for each\
          \ in command if each.startswith(\"--node-rank=\")), \"0\")\n    archive = Path(settings[\"kept\"], f\"{rank}-{_fingerprint(settings['key'])}.tar.gz\"\
          )\n    unproven = local.with_suffix(\".unproven\")\n    if unproven.exists():\n        _say(\"the last start failed,\
          \ so this one compiles anew\")\n        shutil.rmtree(local, ignore_errors=True)\n        is_new = True\n    else:\n\
          \        is_new = not (local.exists() or _restore(archive, local))\n    local.mkdir(exist_ok=True)\n    unproven.touch()\n\
          \    if os.fork() == 0:\n        try:\n            _await_ready(int(settings[\"port\"]))\n            unproven.unlink()\n\
          \            if is_new:\n                _save(local, archive, rank)\n        except Exception as error:\n     \
          \       _say(f\"not saved: {error}\")\n        finally:\n            os._exit(0)\n    folders = {name: str(local\
          \ / folder) for name, folder in variables.items()}\n    os.execvpe(command[0], command, {**folders, **os.environ})\n\
          \n\ndef _fingerprint(key: str) -> str:\n    \"\"\"Compiled code suits only the packages that made it, and the kind\
          \ of processor and device that it was made on.\"\"\"\n    packages = [each.name for folder in sys.path for each\
          \ in Path(folder).glob(\"*.dist-info\")]\n    hardware = set()\n    for file in (Path(\"/proc/cpuinfo\"), *Path(\"\
          /proc/driver/nvidia/gpus\").glob(\"*/information\")):\n        with contextlib.suppress(OSError), file.open() as\
          \ lines:\n            hardware |= {line for line in lines if line.startswith((\"flags\", \"Features\", \"Model:\"\
          ))}\n    return hashlib.sha256(json.dumps([key, sorted(packages), sorted(hardware)]).encode()).hexdigest()[:20]\n\
          \n\ndef _restore(archive: Path, local: Path) -> bool:\n    try:\n        with gzip.open(archive) as stream, tarfile.open(fileobj=stream,\
          \ mode=\"r|\") as files:\n            if hasattr(tarfile, \"tar_filter\"):  # The stricter one refuses FlashInfer's\
          \ links into its package.\n                files.extraction_filter = tarfile.tar_filter\n            files.extractall(local)\n\
          \            stream.read()  # The checksum comes last.\n    except Exception as error:\n        shutil.rmtree(local,\
          \ ignore_errors=True)\n        _say(\"none is kept yet\" if isinstance(error, FileNotFoundError) else f\"cannot\
          \ use {archive.name}: {error}\")\n        return False\n    with contextlib.suppress(OSError):\n        os.utime(archive)\n\
          \    _say(f\"restored from {archive.name}\")\n    return True\n\n\ndef _await_ready(port: int) -> None:\n    \"\"\
          \"Just after a restart, the runtime may still speak for the engine that died.\"\"\"\n    for wanted in (False, True):\n\
          \        while _is_ready(port) != wanted:\n            time.sleep(0.5)\n\n\ndef _is_ready(port: int) -> bool:\n\
          \    with contextlib.closing(http.client.HTTPConnection(\"127.0.0.1\", port, timeout=10)) as runtime:\n        try:\n\
          \            runtime.request(\"GET\", \"/readyz\")\n            return runtime.getresponse().status == 200\n   \
          \     except (OSError, http.client.HTTPException):\n            return False\n\n\ndef _save(local: Path, archive:\
          \ Path, rank: str) -> None:\n    _prune(archive.parent, rank)\n    room = min(_MOST_BYTES, shutil.disk_usage(archive.parent).free\
          \ // 2)\n    partial = archive.with_name(f\"{os.urandom(8).hex()}.partial\")\n    try:\n        for _ in range(_TRIES):\n\
          \            with contextlib.suppress(FileNotFoundError):  # The engine has removed a file meanwhile.\n        \
          \        if _pack(local, partial, room):\n                    partial.replace(archive)\n                    return\
          \ _say(f\"saved as {archive.name}\")\n            time.sleep(10)\n        _say(\"not saved: the engine keeps changing\
          \ it\")\n    finally:\n        partial.unlink(missing_ok=True)\n\n\ndef _pack(local: Path, target: Path, room: int)\
          \ -> bool:\n    \"\"\"Returns whether the engine left the files alone meanwhile.\"\"\"\n    before = _listing(local)\n\
          \    if (size := sum(size for size, _ in before.values())) > room:\n        raise OSError(\n            f\"it takes\
          \ {size >> 20} MiB, and may take {room >> 20}: 2 GiB, or half of the volume's free space\"\n        )\n    with\
          \ target.open(\"wb\") as file:\n        with tarfile.open(fileobj=file, mode=\"w:gz\", compresslevel=1) as files:\n\
          \            files.add(local, \".\")\n        file.flush()\n        os.fsync(file.fileno())\n    return _listing(local)\
          \ == before\n\n\ndef _listing(local: Path) -> dict[Path, tuple[int, int]]:\n    \"\"\"Returns each size and time.\
          \ A folder's time also tells of a file that has come and gone.\"\"\"\n    stats = {path: path.lstat() for path in\
          \ (local, *local.rglob(\"*\"))}\n    return {path: (stat.st_size, stat.st_mtime_ns) for path, stat in stats.items()}\n\
          \n\ndef _prune(kept: Path, rank: str) -> None:\n    \"\"\"Makes room for one more archive, and removes what pods\
          \ that were killed have left half written.\"\"\"\n    with contextlib.suppress(FileNotFoundError):  # Another replica\
          \ does the same.\n        last_used_first = sorted(kept.glob(f\"{rank}-*.tar.gz\"), key=os.path.getmtime, reverse=True)\n\
          \        old = [each for each in kept.glob(\"*.partial\") if time.time() - each.stat().st_mtime > _ABANDONED_SECONDS]\n\
          \        for file in (*last_used_first[_MOST_ARCHIVES - 1 :], *old):\n            file.unlink()\n\n\ndef _say(message:\
          \ str) -> None:\n    print(f\"textgen: compile cache: {message}\", flush=True)\n\n\nif __name__ == \"__main__\"\
          :\n    main(json.loads(sys.argv[1]), json.loads(sys.argv[2]), sys.argv[3:])\n"
        - '{"key": "8c335f542248be9405f2", "local": "/tmp/compiled", "kept": "/var/lib/textgen/compiled", "port": "9090"}'
        - '{"VLLM_CACHE_ROOT": "vllm", "CUDA_CACHE_PATH": "nv", "FLASHINFER_WORKSPACE_BASE": "flashinfer", "TILELANG_CACHE_DIR":
          "tilelang", "TORCHINDUCTOR_CACHE_DIR": "inductor", "TRITON_CACHE_DIR": "triton"}'
        - python3
        - -c
        - "import pathlib, runpy, sys, tempfile\nwith tempfile.TemporaryDirectory() as folder:\n    pathlib.Path(folder, \"\
          textgen_seeds.py\").write_text('import torch\\nclass Generator(torch.Generator):\\n    def get_offset(self): return\
          \ 0\\n    def set_offset(self, offset): return self.manual_seed(self.initial_seed())\\ntorch.Generator = Generator\\\
          nclass Extension: pass\\n')\n    sys.path.append(folder)\n    _, main = sys.argv.pop(1), sys.argv.pop(1)\n    runpy.run_module(main,\
          \ run_name=\"__main__\", alter_sys=True)\n"
        - -m
        - vllm.entrypoints.cli.main
        - serve
        - /var/lib/textgen/models/hf-HuggingFaceTB-SmolLM2-135M-Instruct-2101f902cd2c2cc481c7
        - --host=127.0.0.1
        - --port=8001
        - --served-model-name=smol
        - --structured-outputs-config={"backend":"xgrammar","disable_any_whitespace":true}
        - --shutdown-timeout=5
        - --disable-uvicorn-access-log
        - --enable-prompt-tokens-details
        - --max-model-len=auto
        - --tensor-parallel-size=1
        - --pipeline-parallel-size=1
        - --worker-extension-cls=textgen_seeds.Extension
        env:
        - name: USER
          value: textgen
        - name: HOME
          value: /tmp
        - name: HF_HUB_OFFLINE
          value: '1'
        - name: HF_HUB_DISABLE_TELEMETRY
          value: '1'
        - name: DO_NOT_TRACK
          value: '1'
        - name: GLOO_SOCKET_IFNAME
          value: lo
        - name: VLLM_NO_USAGE_STATS
          value: '1'
        - name: VLLM_HOST_IP
          value: 127.0.0.1
        - name: VLLM_MAX_STOP_STRINGS
          value: '64'
        - name: VLLM_CPU_KVCACHE_SPACE
          value: '4'
        resources:
          requests:
            cpu: '1'
            memory: 20480Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
        startupProbe:
          httpGet:
            path: /engine/started
            port: 9090
          periodSeconds: 2
          timeoutSeconds: 15
          failureThreshold: 5400
          terminationGracePeriodSeconds: 5
        livenessProbe:
          exec:
            command:
            - python3
            - -ISc
            - "import http.client, sys\ntry:\n    runtime = http.client.HTTPConnection(\"127.0.0.1\", 9090, timeout=5)\n \
              \   runtime.request(\"GET\", \"/engine/alive\")\n    sys.exit(runtime.getresponse().status == 503)\nexcept OSError:\n\
              \    pass\n"
          periodSeconds: 10
          timeoutSeconds: 600
          failureThreshold: 2
          terminationGracePeriodSeconds: 5
        lifecycle:
          preStop:
            exec:
              command:
              - python3
              - -ISc
              - "import http.client\ntry:\n    runtime = http.client.HTTPConnection(\"127.0.0.1\", 9090)\n    runtime.request(\"\
                GET\", \"/engine/released\")\n    runtime.getresponse()\nexcept OSError:\n    pass\nimport os, signal\nhandled\
                \ = int(open(\"/proc/1/status\").read().split(\"SigCgt:\")[1].split()[0], 16)\nif not handled >> signal.SIGTERM\
                \ - 1 & 1:\n    os.kill(1, signal.SIGINT)\n"
        volumeMounts:
        - name: store
          mountPath: /var/lib/textgen/models
          readOnly: true
        - name: settings
          mountPath: /etc/textgen/settings
          readOnly: true
        - name: engine-tmp
          mountPath: /tmp
        - name: shm
          mountPath: /dev/shm
        - name: store
          mountPath: /var/lib/textgen/compiled
          subPath: .compiled/hf-HuggingFaceTB-SmolLM2-135M-Instruct-2101f902cd2c2cc481c7/default.smol
