groups:
- name: textgen
  rules:
  - alert: TextGenServiceDown
    expr: max by (namespace, textgen_service) (textgen_service_down) == 1
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.textgen_service }} has stopped answering: kubectl get tgs -n {{ $labels.namespace }} says why"
  - alert: TextGenReplicasMissing
    expr: |
      max by (namespace, textgen_service) (textgen_service_ready_replicas)
        < max by (namespace, textgen_service) (textgen_service_wanted_replicas)
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.textgen_service }} has only {{ $value }} of its replicas: kubectl get tgs -n {{ $labels.namespace }} says why"
  - alert: TextGenServiceFailed
    expr: max by (namespace, textgen_service) (textgen_service_phase{phase="Failed"})
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.textgen_service }} serves nothing: kubectl get tgs -n {{ $labels.namespace }} says why"
  - alert: TextGenServiceDegraded
    expr: max by (namespace, textgen_service) (textgen_service_phase{phase="Degraded"})
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.textgen_service }} cannot reach its spec: kubectl get tgs -n {{ $labels.namespace }} says why"
  - alert: TextGenRequestsFail
    expr: |
      sum by (namespace, textgen_service) (rate(textgen_requests_total{code=~"internal_error|engine_error|not_ready|timeout"}[5m]))
        / sum by (namespace, textgen_service) (rate(textgen_requests_total[5m])) > 0.05
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.namespace }}/{{ $labels.textgen_service }} fail"
  - alert: TextGenOverloaded
    expr: sum by (namespace, textgen_service) (rate(textgen_requests_total{code="overloaded"}[5m])) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.textgen_service }} turns requests away: add replicas"
  - alert: TextGenConstraintsViolated
    expr: |
      sum by (namespace, textgen_service) (rate(textgen_requests_total{code="constraint_violation"}[15m]))
        / sum by (namespace, textgen_service) (rate(textgen_requests_total[15m])) > 0.05
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.textgen_service }} often uses up its attempts at a valid reply"
  - alert: TextGenCanaryFails
    expr: |
      sum by (namespace, textgen_service) (rate(textgen_requests_total{textgen_component="canary", code=~"internal_error|engine_error|not_ready|timeout|constraint_violation"}[5m]))
        / sum by (namespace, textgen_service) (rate(textgen_requests_total{textgen_component="canary"}[5m]))
      > 0.02 + (
        sum by (namespace, textgen_service) (rate(textgen_requests_total{textgen_component="server", code=~"internal_error|engine_error|not_ready|timeout|constraint_violation"}[5m]))
          / (sum by (namespace, textgen_service) (rate(textgen_requests_total{textgen_component="server"}[5m])) > 0)
        or 0 * sum by (namespace, textgen_service) (rate(textgen_requests_total[5m]))
      )
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The canary of {{ $labels.namespace }}/{{ $labels.textgen_service }} fails {{ $value | humanizePercentage }} of its requests, more than the serving pods: set rollout.canary.weight to 0, or revert the change"
  - alert: TextGenGatewayDown
    expr: |
      max by (namespace, textgen_gateway) (textgen_gateway_ready_replicas) == 0
        and max by (namespace, textgen_gateway) (textgen_gateway_wanted_replicas) > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "The gateway {{ $labels.namespace }}/{{ $labels.textgen_gateway }} has no pod: kubectl get tgg -n {{ $labels.namespace }} says why"
  - alert: TextGenGatewayRefusesModels
    expr: max by (namespace, textgen_gateway) (textgen_gateway_models{state=~"Conflict|Withheld"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "The gateway {{ $labels.namespace }}/{{ $labels.textgen_gateway }} leaves a model out: kubectl get tgg -n {{ $labels.namespace }} says why"
  - alert: TextGenOperatorFails
    expr: sum(rate(textgen_operator_reconcile_errors_total[5m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The textgen operator keeps failing to reconcile; see its log
  - alert: TextGenOperatorAbsent
    expr: absent(textgen_operator_leader == 1)
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: No textgen operator leads, or it is not scraped; models serve on, but changes wait
