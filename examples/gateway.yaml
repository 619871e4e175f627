# One endpoint, http://models/v1, for every TextGenService of the namespace. See docs/gateway.md.
apiVersion: textgen.dev/v1alpha1
kind: TextGenGateway
metadata:
  name: models
spec:
  replicas: 2
