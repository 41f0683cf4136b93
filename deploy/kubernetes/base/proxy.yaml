apiVersion: apps/v1
kind: Deployment
metadata:
  name: sonolock-proxy
spec:
  # One at a time: a second proxy would not know where the first had put each session.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: &labels {app.kubernetes.io/name: sonolock-proxy}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 5
      securityContext:
        runAsNonRoot: true
        runAsUser: 99
        fsGroup: 99
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: haproxy
          image: haproxy:3.2
          args: [haproxy, -f, /etc/haproxy/haproxy.cfg]
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - {name: DOMAIN, value: sonolock-replicas.$(NAMESPACE).svc.cluster.local}
          ports:
            - {name: grpc, containerPort: 50051}
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 2
          livenessProbe:
            tcpSocket: {port: grpc}
          resources:
            requests: {cpu: "1", memory: 256Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/haproxy, readOnly: true}
            - {name: credentials, mountPath: /etc/sonolock, readOnly: true}
      volumes:
        - name: config
          configMap: {name: sonolock-proxy}
        - name: credentials
          secret:
            secretName: sonolock-credentials
            defaultMode: 0440
            items:
              - {key: ca.crt, path: ca.crt}
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.crt.key} # where HAProxy looks for it
---
apiVersion: v1
kind: Service
metadata:
  name: sonolock
spec:
  selector: {app.kubernetes.io/name: sonolock-proxy}
  ports:
    - {name: grpc, port: 50051}
---
# Moving the proxy holds every beam, so a node's drain must wait for a person to delete its pod.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sonolock-proxy
spec:
  maxUnavailable: 0
  selector:
    matchLabels: {app.kubernetes.io/name: sonolock-proxy}
