# The service smol at https://llm.example.com/v1. Give it `auth` first: the operator cannot see that an Ingress exposes it.
# kubectl create secret tls llm-tls --cert=tls.crt --key=tls.key
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: smol
  annotations:
    # Traefik passes streams on at once, and does not limit a reply's time.
    traefik.ingress.kubernetes.io/router.entrypoints: websecure
    traefik.ingress.kubernetes.io/router.tls: "true"
    # For the class nginx, whose defaults cut a reply after 60 silent seconds and refuse a body above 1 MB.
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "630"  # above limits.requestTimeoutSeconds
    nginx.ingress.kubernetes.io/proxy-body-size: 16m       # limits.maxBodyBytes
spec:
  ingressClassName: traefik
  tls:
  - {hosts: [llm.example.com], secretName: llm-tls}
  rules:
  - host: llm.example.com
    http:
      paths:
      - path: /v1
        pathType: Prefix
        backend:
          service: {name: smol, port: {name: http}}
