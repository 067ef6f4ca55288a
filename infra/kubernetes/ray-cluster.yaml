# A standing cluster for `lmkiln submit`. It needs KubeRay 1.6 or later, and the Secret `lmkiln` of docs/cluster.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: lmkiln-ray
spec:
  rayVersion: "2.61.0"
  # The operator makes a token and keeps it in the Secret `lmkiln-ray`.
  authOptions: {mode: token}
  headGroupSpec:
    serviceType: ClusterIP
    # It runs the drivers and no worker.
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        containers:
          - name: ray-head
            image: lmkiln:0.1.0
            envFrom: [{secretRef: {name: lmkiln}}]
            resources:
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "2", memory: 8Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray-worker
              image: lmkiln:0.1.0
              envFrom: [{secretRef: {name: lmkiln}}]
              resources:
                requests: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
