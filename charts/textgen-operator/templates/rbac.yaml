apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "textgen-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "textgen-operator.labels" . | nindent 4 }}
  {{- with (.Values.serviceAccount).annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "textgen-operator.name" . }}-election
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "textgen-operator.labels" . | nindent 4 }}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [textgen-operator]
  verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "textgen-operator.name" . }}-election
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "textgen-operator.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "textgen-operator.name" . }}-election
subjects:
- kind: ServiceAccount
  name: {{ include "textgen-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- /* A Role in each namespace that is served, or one ClusterRole. */}}
{{- range $namespace := .Values.namespaces | default (list "") }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "textgen-operator.name" $ }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "textgen-operator.labels" $ | nindent 4 }}
rules:
- apiGroups: [textgen.dev]
  resources: [textgenservices, textgengateways]
  verbs: [get, list, watch]
- apiGroups: [textgen.dev]
  resources: [textgenservices/status, textgengateways/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [configmaps, services]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [apps]
  resources: [controllerrevisions, statefulsets]
  verbs: [list, watch, create, patch, delete]
# To tell which revision's pods a quota or a policy refuses.
- apiGroups: [apps]
  resources: [replicasets]
  verbs: [list]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch, create, patch, delete]
# A model that spans nodes always gets one, which closes its ranks' ports.
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [get, list, watch, create, patch, delete]
# patch: a changed annotation makes the kubelet refresh a pod's settings and keys at once.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch, patch]
# To say why an engine died.
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
# list: only an Event says why a Job has no pod, or a claim no volume, and that a node is on its way.
- apiGroups: [""]
  resources: [events]
  verbs: [create, list]
{{- if not $namespace }}
# They tell how many devices they have, and with how much memory.
- apiGroups: [""]
  resources: [nodes]
  verbs: [list]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ include "textgen-operator.name" $ }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "textgen-operator.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "textgen-operator.name" $ }}
subjects:
- kind: ServiceAccount
  name: {{ include "textgen-operator.name" $ }}
  namespace: {{ $.Release.Namespace | quote }}
{{- end }}
