# ./make-credentials.sh secrets [HOST_NAME ...] && docker compose up --build --detach
name: sonolock

x-locked-down: &locked-down
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

services:
  sonolock:
    <<: *locked-down
    image: sonolock:cpu
    pull_policy: build
    build:
      context: ..
      target: cpu
    environment:
      SONOLOCK_TLS_CERT: /run/secrets/tls.crt
      SONOLOCK_TLS_KEY: /run/secrets/tls.key
      SONOLOCK_ACCESS_FILE: /run/secrets/access.toml
      SONOLOCK_JOURNAL_DIR: /var/lib/sonolock/journal
      SONOLOCK_DRAIN_S: "1800"
      # That port is not published, so the metrics stay on this stack's network.
      SONOLOCK_METRICS_HOST: 0.0.0.0
      SONOLOCK_ALLOW_INSECURE_METRICS: "true"
    secrets: [tls.crt, tls.key, access.toml]
    volumes: [journal:/var/lib/sonolock]
    ports: ["${LISTEN_ON:-127.0.0.1}:50051:50051"]
    stop_grace_period: 1810s

  prometheus:
    <<: *locked-down
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
    volumes: [./prometheus:/etc/prometheus:ro, prometheus:/prometheus]
    ports: [127.0.0.1:9090:9090]

  grafana:
    <<: *locked-down
    image: grafana/grafana:12.1.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana.password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/sonolock.json
      # Nothing calls home.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    secrets: [grafana.password]
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/sonolock.json:/etc/grafana/sonolock.json:ro
      - grafana:/var/lib/grafana
    ports: [127.0.0.1:3000:3000]
    depends_on: [prometheus]

secrets:
  tls.crt: {file: secrets/tls.crt}
  tls.key: {file: secrets/tls.key}
  access.toml: {file: secrets/access.toml}
  grafana.password: {file: secrets/grafana.password}

volumes:
  journal:
  prometheus:
  grafana:
