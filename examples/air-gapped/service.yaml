# The weights come from an S3 server inside the network. To put them there, from a machine that reaches both:
#   aws s3 sync "$(textgen fetch examples/qwen-vllm-nvidia.yaml)" s3://models/qwen2.5-7b-instruct
apiVersion: textgen.dev/v1alpha1
kind: TextGenService
metadata:
  name: qwen
spec:
  model:
    uri: s3://models/qwen2.5-7b-instruct
    endpoint: https://s3.internal.example
    credentialsSecretRef: {name: s3} # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
    caBundleRef: {name: internal-ca, key: ca.crt}
  accelerator:
    type: nvidia
