# Classifies reviews.csv on the claim `reviews`, with the service of examples/guided.yaml.
# The checkpoint lies beside the output, so a pod that replaces an evicted one goes on where that one stopped.
apiVersion: batch/v1
kind: Job
metadata:
  name: classify-reviews
spec:
  podFailurePolicy:
    rules:
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
      - {action: FailJob, onExitCodes: {operator: In, values: [3]}} # Finished, but some rows hold an error.
  template:
    spec:
      restartPolicy: Never
      securityContext: {runAsNonRoot: true, fsGroup: 65532, seccompProfile: {type: RuntimeDefault}}  # On OpenShift, without fsGroup.
      containers:
        - name: batch
          image: textgen:0.2.0 # the image that you gave the chart
          command: [textgen, batch, /data/reviews.csv, --output=/data/sentiments.csv]
          args: [--url=http://smol, --preset=sentiment, "--template=评论：{review}"]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: reviews}}
