# For a cluster with no route out. `textgen plan` lists the images to copy into the registry, and then:
#   helm install textgen charts/textgen-operator -n textgen --create-namespace -f examples/air-gapped/values.yaml
registryMirror: registry.internal.example
imagePullSecrets: [registry]
