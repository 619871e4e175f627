apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "textgen.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "textgen.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "textgen.name" . }}
  labels: {{- include "textgen.labels" . | nindent 4 }}
rules:
- apiGroups: [textgen.dev]
  resources: [textgenservices]
  verbs: [get, list, watch]
- apiGroups: [textgen.dev]
  resources: [textgenservices/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [configmaps, services]
  verbs: [get, list, watch, create, patch]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, list, watch, create, patch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list, watch, create, patch, delete]
# patch: a changed annotation makes the kubelet refresh a pod's settings and keys at once.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch, patch]
# To say why an engine died.
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
# list: only an Event says why a Job's pod was refused.
- apiGroups: [""]
  resources: [events]
  verbs: [create, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "textgen.name" . }}
  labels: {{- include "textgen.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "textgen.name" . }}
subjects:
- kind: ServiceAccount
  name: {{ include "textgen.name" . }}
  namespace: {{ .Release.Namespace | quote }}
