# As in Teleport's chart, an uninstall waits for a Job, which needs a node.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-delete-hook
  namespace: {{ .Release.Namespace }}
  annotations: {helm.sh/hook: post-delete}
spec:
  template:
    spec:
      restartPolicy: OnFailure
      containers: [{name: delete, image: teleport-distroless}]
