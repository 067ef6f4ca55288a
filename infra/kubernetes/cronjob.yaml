# Submits a workflow to the cluster of ray-cluster.yaml when the workflow's own `schedule` is due.
# First: kubectl create configmap lmkiln-workflow --from-file=workflow.yaml
apiVersion: batch/v1
kind: CronJob
metadata:
  name: lmkiln-schedule
spec:
  # Only how often it looks.
  schedule: "*/5 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # lmkiln counts and spaces the retries itself.
      backoffLimit: 0
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          containers:
            - name: schedule
              image: lmkiln:0.1.0
              command: [lmkiln, schedule, /workflow/workflow.yaml, --once, --address, "http://lmkiln-ray-head-svc:8265"]
              envFrom: [{secretRef: {name: lmkiln}}]
              env:
                - name: RAY_AUTH_TOKEN
                  valueFrom: {secretKeyRef: {name: lmkiln-ray, key: auth_token}}
                # Named, so that no pod starts without it and keeps the history on a disk that it will lose.
                - name: LMKILN_STORE
                  valueFrom: {secretKeyRef: {name: lmkiln, key: LMKILN_STORE}}
              volumeMounts: [{name: workflow, mountPath: /workflow, readOnly: true}]
              resources:
                requests: {cpu: 250m, memory: 1Gi}
                limits: {memory: 2Gi}
              securityContext:
                runAsNonRoot: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
          volumes: [{name: workflow, configMap: {name: lmkiln-workflow}}]
