# The service smol at https://llm.example.com/v1. Give it `auth` first: the operator cannot see that a route exposes it.
# kubectl create secret tls llm-tls --cert=tls.crt --key=tls.key
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: llm
spec:
  gatewayClassName: traefik
  listeners:
  - name: https
    hostname: llm.example.com
    port: 443  # For Traefik, that of its entry point: 8443 with its chart's defaults.
    protocol: HTTPS
    allowedRoutes:
      namespaces: {from: Same}
    tls:
      mode: Terminate
      certificateRefs:
      - {group: "", kind: Secret, name: llm-tls}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: smol
spec:
  parentRefs:
  - {group: gateway.networking.k8s.io, kind: Gateway, name: llm}
  hostnames: [llm.example.com]
  rules:
  - matches:
    - path: {type: PathPrefix, value: /v1}
    # It covers the whole stream, so it lies above limits.requestTimeoutSeconds. Envoy's default is 15 seconds.
    timeouts: {request: 630s}
    backendRefs:
    - {group: "", kind: Service, name: smol, port: 80}
