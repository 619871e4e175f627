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
  645112294d.json: '{"version":1,"generation":{},"guided":{},"limits":{}}'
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
        textgen.dev/template: 645112294d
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
      containers:
      - name: runtime
        image: textgen:0.2.0
        imagePullPolicy: IfNotPresent
        command:
        - python
        - -m
        - textgen_runtime.server
        - --config=/etc/textgen/settings/server.json
        - --live-config=/etc/textgen/live/645112294d.json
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
