# Only the proxy reaches the replicas, and Prometheus their metrics. They themselves call nobody.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sonolock
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: sonolock}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: sonolock-proxy}
      ports: [{port: grpc}, {port: metrics}]
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: metrics}]
