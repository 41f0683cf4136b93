# A StatefulSet for its fixed names, which let a restarted proxy find each session again.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sonolock
spec:
  replicas: 2 # haproxy.cfg has a line for each of up to eight
  serviceName: sonolock-replicas
  podManagementPolicy: Parallel
  selector:
    matchLabels: &labels {app.kubernetes.io/name: sonolock}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      # They would add SONOLOCK_PORT and others, which the server would take for its settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 1810 # longer than the drain
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: sonolock
          image: sonolock
          env:
            - {name: SONOLOCK_TLS_CERT, value: /etc/sonolock/tls.crt}
            - {name: SONOLOCK_TLS_KEY, value: /etc/sonolock/tls.key}
            - {name: SONOLOCK_ACCESS_FILE, value: /etc/sonolock/access.toml}
            - {name: SONOLOCK_DRAIN_S, value: "1800"}
            # network.yaml says who may reach the metrics.
            - {name: SONOLOCK_METRICS_HOST, value: 0.0.0.0}
            - {name: SONOLOCK_ALLOW_INSECURE_METRICS, value: "true"}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          # No CPU limit: a throttled server stalls for tens of milliseconds at a time.
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: credentials, mountPath: /etc/sonolock, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: credentials
          secret: {secretName: sonolock-credentials, defaultMode: 0440}
        - name: scratch
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: sonolock-replicas
spec:
  clusterIP: None
  # A draining replica is not ready, and its sessions must still be able to reach it.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: sonolock}
  ports:
    - {name: grpc, port: 50051}
    - {name: metrics, port: 9464}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sonolock
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: sonolock}
