apiVersion: 1
providers:
  - name: Sonolock
    type: file
    options:
      path: /etc/grafana/sonolock.json
