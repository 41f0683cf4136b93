apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sonolock
spec:
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: sonolock
          env:
            # Never auto: a replica that cannot use its GPU must fail, not run slowly.
            - {name: SONOLOCK_DEVICE, value: cuda}
            # Only for the driver, which Google Kubernetes Engine mounts in this folder.
            - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
          resources:
            requests: {memory: 6Gi}
            limits: {memory: 6Gi, nvidia.com/gpu: 1}
