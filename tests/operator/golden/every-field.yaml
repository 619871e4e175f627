apiVersion: batch/v1
kind: Job
metadata:
  name: qwen-inspect-8e9ba97-1
  labels:
    textgen.dev/service: qwen
    textgen.dev/component: inspect
    app.kubernetes.io/name: textgen
    app.kubernetes.io/managed-by: textgen-operator
    example.com/cost-centre: '4711'
  annotations:
    owner: Search team
    textgen.dev/child-metadata: labels:example.com/cost-centre annotations:owner
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 600
  template:
    metadata:
      labels:
        textgen.dev/service: qwen
        textgen.dev/component: inspect
        app.kubernetes.io/name: textgen
        app.kubernetes.io/managed-by: textgen-operator
        team: search
        example.com/cost-centre: '4711'
      annotations:
        owner: Search team
        textgen.dev/child-metadata: labels:example.com/cost-centre annotations:owner
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      tolerations:
      - key: nvidia.com/gpu
        operator: Exists
        effect: NoSchedule
      - key: example.com/gpu
        operator: Exists
        effect: NoSchedule
      volumes:
      - name: ca
        configMap:
          name: authorities
          items:
          - key: ca.crt
            path: ca.crt
      - name: shm
        emptyDir:
          medium: Memory
          sizeLimit: 8192Mi
      restartPolicy: Never
      containers:
      - name: inspect
        image: registry.example/textgen:1
        imagePullPolicy: IfNotPresent
        command:
        - python
        - -m
        - textgen_runtime.weights
        - inspect
        - --request={"version":1,"uri":"hf://Qwen/Qwen2.5-7B-Instruct","revision":"v1","endpoint":"https://mirror.example","trustRemoteCode":true,"format":"huggingface"}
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
        env:
        - name: HTTPS_PROXY
          value: http://proxy.example:3128
        - name: TEXTGEN_CA_BUNDLE
          value: /etc/textgen/ca/ca.crt
        envFrom:
        - secretRef:
            name: hub
        volumeMounts:
        - name: ca
          mountPath: /etc/textgen/ca
          readOnly: true
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: qwen-textgen
  labels:
    textgen.dev/service: qwen
    textgen.dev/component: server
    app.kubernetes.io/name: textgen
    app.kubernetes.io/managed-by: textgen-operator
    example.com/cost-centre: '4711'
  annotations:
    owner: Search team
    textgen.dev/child-metadata: labels:example.com/cost-centre annotations:owner
data:
  d7a601e63a-b69087a9b6.json: '{"version":1,"generation":{"defaults":{"temperature":0.7,"seed":1099511627776,"maxTokens":512},"presets":[{"constraint":{"choice":["正面","负面","中性"]},"temperature":0.0,"name":"sentiment"}]},"guided":{"maxAttempts":2},"limits":{"maxConcurrency":64}}'
---
apiVersion: v1
kind: Service
metadata:
  name: qwen
  labels:
    textgen.dev/service: qwen
    textgen.dev/component: server
    app.kubernetes.io/name: textgen
    app.kubernetes.io/managed-by: textgen-operator
    example.com/cost-centre: '4711'
  annotations:
    example.com/team: search
    owner: Search team
    textgen.dev/child-metadata: labels:example.com/cost-centre annotations:owner
spec:
  type: NodePort
  ipFamilyPolicy: SingleStack
  selector:
    textgen.dev/service: qwen
    textgen.dev/component: server
  ports:
  - name: http
    port: 8080
    targetPort: 8000
    protocol: TCP
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: qwen-44e20b3a04
  labels:
    textgen.dev/service: qwen
    textgen.dev/component: store
    app.kubernetes.io/name: textgen
    app.kubernetes.io/managed-by: textgen-operator
    example.com/cost-centre: '4711'
  annotations:
    textgen.dev/disposable: 'true'
    owner: Search team
    textgen.dev/child-metadata: labels:example.com/cost-centre annotations:owner
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: fast
  resources:
    requests:
      storage: 40960Mi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: qwen
  labels:
    textgen.dev/service: qwen
    textgen.dev/component: server
    app.kubernetes.io/name: textgen
    app.kubernetes.io/managed-by: textgen-operator
    example.com/cost-centre: '4711'
  annotations:
    owner: Search team
    textgen.dev/child-metadata: labels:example.com/cost-centre annotations:owner
spec:
  replicas: 2
  selector:
    matchLabels:
      textgen.dev/service: qwen
      textgen.dev/component: server
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 50%
  revisionHistoryLimit: 2
  progressDeadlineSeconds: 2147483647
  template:
    metadata:
      labels:
        textgen.dev/service: qwen
        textgen.dev/component: server
        app.kubernetes.io/name: textgen
        app.kubernetes.io/managed-by: textgen-operator
        claim.textgen.dev/d7847d543e: ''
        team: search
        textgen.dev/template: d7a601e63a
      annotations:
        textgen.dev/server.json: '{"version":1,"engine":"vllm","engineUrl":"http://127.0.0.1:8001","servedName":"qwen-7b","modelId":"Qwen/Qwen2.5-7B-Instruct","weightsDir":"/var/lib/textgen/models/hf-Qwen-Qwen2.5-7B-Instruct-4ac5810dce0f27953033","toolParser":true,"warmup":{"probes":[{"name":"mood","prompt":"Good.","preset":"sentiment","expectRegex":"正面"}]},"drainSeconds":60,"hangSeconds":90.0}'
        textgen.dev/chat-template.jinja: '{{ messages[-1].content }} $(HOME)'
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
      tolerations:
      - key: nvidia.com/gpu
        operator: Exists
        effect: NoSchedule
      - key: example.com/gpu
        operator: Exists
        effect: NoSchedule
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels:
                claim.textgen.dev/d7847d543e: ''
      volumes:
      - name: store
        persistentVolumeClaim:
          claimName: qwen-44e20b3a04
      - name: ca
        configMap:
          name: authorities
          items:
          - key: ca.crt
            path: ca.crt
      - name: settings
        downwardAPI:
          items:
          - path: server.json
            fieldRef:
              apiVersion: v1
              fieldPath: metadata.annotations['textgen.dev/server.json']
          - path: chat-template.jinja
            fieldRef:
              apiVersion: v1
              fieldPath: metadata.annotations['textgen.dev/chat-template.jinja']
      - name: live
        configMap:
          name: qwen-textgen
      - name: runtime-tmp
        emptyDir: {}
      - name: engine-tmp
        emptyDir: {}
      - name: shm
        emptyDir:
          medium: Memory
          sizeLimit: 8192Mi
      - name: api-keys
        secret:
          secretName: keys
          optional: true
      terminationGracePeriodSeconds: 85
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            textgen.dev/service: qwen
            textgen.dev/component: server
      initContainers:
      - name: fetch
        image: registry.example/textgen:1
        imagePullPolicy: IfNotPresent
        command:
        - python
        - -m
        - textgen_runtime.weights
        - fetch
        - --request={"version":1,"uri":"hf://Qwen/Qwen2.5-7B-Instruct","revision":"v1","endpoint":"https://mirror.example","trustRemoteCode":true,"format":"huggingface"}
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
        env:
        - name: HTTPS_PROXY
          value: http://proxy.example:3128
        - name: TEXTGEN_CA_BUNDLE
          value: /etc/textgen/ca/ca.crt
        envFrom:
        - secretRef:
            name: hub
        volumeMounts:
        - name: ca
          mountPath: /etc/textgen/ca
          readOnly: true
        - name: store
          mountPath: /var/lib/textgen/models
      containers:
      - name: runtime
        image: registry.example/textgen:1
        imagePullPolicy: IfNotPresent
        command:
        - python
        - -m
        - textgen_runtime.server
        - --config=/etc/textgen/settings/server.json
        - --live-config=/etc/textgen/live/d7a601e63a-b69087a9b6.json
        - --api-keys=/etc/textgen/api-keys
        resources:
          requests:
            memory: 256Mi
            cpu: '0.5'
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
        - name: api-keys
          mountPath: /etc/textgen/api-keys
          readOnly: true
      - name: engine
        image: registry.example/vllm:custom
        command:
        - python3
        - -m
        - vllm.entrypoints.cli.main
        - serve
        - /var/lib/textgen/models/hf-Qwen-Qwen2.5-7B-Instruct-4ac5810dce0f27953033
        - --host=127.0.0.1
        - --port=8001
        - --served-model-name=qwen-7b
        - --structured-outputs-config={"backend":"xgrammar","disable_any_whitespace":true}
        - --shutdown-timeout=5
        - --disable-uvicorn-access-log
        - --enable-prompt-tokens-details
        - --chat-template=/etc/textgen/settings/chat-template.jinja
        - --trust-remote-code
        - --dtype=float16
        - --quantization=awq
        - --max-model-len=8192
        - --gpu-memory-utilization=0.85
        - --enforce-eager
        - --cpu-offload-gb=1.5
        - --tensor-parallel-size=2
        - --pipeline-parallel-size=2
        - --enable-auto-tool-choice
        - --tool-call-parser=hermes
        - --reasoning-parser=qwen3
        - --seed=7
        env:
        - name: USER
          value: textgen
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
        - name: EMPTY
          value: ''
        - name: HOME
          valueFrom:
            configMapKeyRef:
              name: keys
              key: a
        resources:
          requests:
            cpu: '4'
            example.com/gpu: '4'
          limits:
            memory: 65536Mi
            example.com/gpu: '4'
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
      nodeSelector:
        pool: inference
