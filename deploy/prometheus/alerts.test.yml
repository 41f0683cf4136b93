# promtool test rules alerts.test.yml
# In each test the instance "bad" must raise the alert, and "good" must not.
rule_files: [alerts.yml]
evaluation_interval: 15s

tests:
  - name: one missed scrape is no outage
    interval: 15s
    input_series:
      - {series: 'up{instance="bad", job="sonolock"}', values: 1 1 1 0x10}
      - {series: 'up{instance="good", job="sonolock"}', values: 1 1 1 1 1 1 1 0 1x5}
    alert_rule_test:
      - alertname: SonolockDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, job: sonolock}
            exp_annotations:
              summary: A server does not answer. Its clients are holding the beam.

  - name: one restart is an upgrade
    interval: 15s
    input_series:
      - {series: 'process_start_time_seconds{instance="bad", job="sonolock"}', values: 1 1 20 20 50 50 80x5}
      - {series: 'process_start_time_seconds{instance="good", job="sonolock"}', values: 1 1 1 1 60x8}
    alert_rule_test:
      - alertname: SonolockRestarting
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, job: sonolock}
            exp_annotations:
              summary: The server keeps restarting. Read its log.

  - name: old faults are over
    interval: 15s
    input_series:
      - {series: 'sonolock_holds_total{instance="bad", reason="tracker_fault"}', values: 0 0 0 1x8}
      - {series: 'sonolock_holds_total{instance="good", reason="tracker_fault"}', values: 3x11}
    alert_rule_test:
      - alertname: SonolockTrackerFault
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, reason: tracker_fault}
            exp_annotations:
              summary: A tracker failed and its session is latched. The log has the traceback.

  - name: a sound disk
    interval: 15s
    input_series:
      - {series: 'sonolock_storage_failures_total{instance="bad"}', values: 0 0 0 1x8}
      - {series: 'sonolock_storage_failures_total{instance="good"}', values: 0x11}
    alert_rule_test:
      - alertname: SonolockStorageFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: A journal or recording has stopped. Check the disk.

  - name: 29 days against 31
    interval: 15s
    input_series:
      - {series: 'sonolock_certificate_expiry_timestamp_seconds{instance="bad"}', values: 2505600x8}
      - {series: 'sonolock_certificate_expiry_timestamp_seconds{instance="good"}', values: 2678400x8}
    alert_rule_test:
      - alertname: SonolockCertificateExpiring
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: A certificate has under 30 days left. Renew it, and send the server SIGHUP.

  - name: a certificate that was renewed in time
    interval: 15s
    input_series:
      - {series: 'sonolock_certificate_expiry_timestamp_seconds{instance="bad"}', values: 100x8}
      - {series: 'sonolock_certificate_expiry_timestamp_seconds{instance="good"}', values: 100x3 200x4}
    alert_rule_test:
      - alertname: SonolockCertificateExpired
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: A certificate has expired, and clients cannot connect.

  - name: a second reload that worked
    interval: 15s
    input_series:
      - {series: 'sonolock_reload_failed{instance="bad"}', values: 0 1x7}
      - {series: 'sonolock_reload_failed{instance="good"}', values: 0 1 0x6}
    alert_rule_test:
      - alertname: SonolockReloadFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: The old certificates and tokens are still in force. The log names the bad file.

  - name: a rare slow result
    interval: 15s
    input_series:
      - {series: 'sonolock_result_age_seconds_bucket{instance="bad", le="0.2"}', values: 0+296x12}
      - {series: 'sonolock_result_age_seconds_count{instance="bad"}', values: 0+300x12}
      - {series: 'sonolock_result_age_seconds_bucket{instance="good", le="0.2"}', values: 0+298x12}
      - {series: 'sonolock_result_age_seconds_count{instance="good"}', values: 0+300x12}
    alert_rule_test:
      - alertname: SonolockResultsLate
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: Over 1% of live results are over 200 ms old. See the latency by stage.

  - name: 10% against 1%
    interval: 15s
    input_series:
      - {series: 'sonolock_frames_total{instance="bad", outcome="dropped"}', values: 0+30x12}
      - {series: 'sonolock_frames_received_total{instance="bad"}', values: 0+300x12}
      - {series: 'sonolock_frames_total{instance="good", outcome="dropped"}', values: 0+3x12}
      - {series: 'sonolock_frames_received_total{instance="good"}', values: 0+300x12}
    alert_rule_test:
      - alertname: SonolockDroppingFrames
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: Over 5% of frames are dropped. The server or the network is overloaded.

  - name: an idle server
    interval: 15s
    input_series:
      - {series: 'sonolock_frames_total{instance="bad", outcome="rejected"}', values: 0+15x12}
      - {series: 'sonolock_frames_received_total{instance="bad"}', values: 0+300x12}
      - {series: 'sonolock_frames_total{instance="good", outcome="rejected"}', values: 0x12}
      - {series: 'sonolock_frames_received_total{instance="good"}', values: 0x12}
    alert_rule_test:
      - alertname: SonolockRejectingFrames
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: Over 1% of frames are rejected. Check the feeder's clock and images.

  - name: the same loss while disarmed
    interval: 15s
    input_series:
      - {series: 'sonolock_observations_total{instance="bad", state="lost"}', values: 0+100x12}
      - {series: 'sonolock_observations_total{instance="bad", state="tracking"}', values: 0+200x12}
      - {series: 'sonolock_armed_seconds_total{instance="bad"}', values: 0+15x12}
      - {series: 'sonolock_observations_total{instance="good", state="lost"}', values: 0+100x12}
      - {series: 'sonolock_observations_total{instance="good", state="tracking"}', values: 0+200x12}
      - {series: 'sonolock_armed_seconds_total{instance="good"}', values: 40x12}
    alert_rule_test:
      - alertname: SonolockLandmarksLost
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: Over 20% of positions are lost or uncertain. Check the probe's contact.

  - name: 7% against 33%
    interval: 15s
    input_series:
      - {series: 'sonolock_beam_on_seconds_total{instance="bad"}', values: 0+1x24}
      - {series: 'sonolock_armed_seconds_total{instance="bad"}', values: 0+15x24}
      - {series: 'sonolock_beam_on_seconds_total{instance="good"}', values: 0+5x24}
      - {series: 'sonolock_armed_seconds_total{instance="good"}', values: 0+15x24}
    alert_rule_test:
      - alertname: SonolockLowDutyCycle
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: The beam is allowed under 10% of the armed time. The baseline may have drifted.

  - name: both purposes count
    interval: 15s
    input_series:
      - {series: 'sonolock_sessions{instance="bad", purpose="live"}', values: 20x24}
      - {series: 'sonolock_sessions{instance="bad", purpose="offline"}', values: 10x24}
      - {series: 'sonolock_max_sessions{instance="bad"}', values: 32x24}
      - {series: 'sonolock_sessions{instance="good", purpose="live"}', values: 20x24}
      - {series: 'sonolock_sessions{instance="good", purpose="offline"}', values: 2x24}
      - {series: 'sonolock_max_sessions{instance="good"}', values: 32x24}
    alert_rule_test:
      - alertname: SonolockNearlyFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: Over 90% of the sessions are in use. New ones will soon be refused.

  - name: a counter's reset is no increase
    interval: 15s
    input_series:
      - {series: 'sonolock_leases_expired_total{instance="bad"}', values: 0 0 0 1x8}
      - {series: 'sonolock_leases_expired_total{instance="good"}', values: 2 2 2 0x8}
    alert_rule_test:
      - alertname: SonolockClientVanished
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: info, instance: bad}
            exp_annotations:
              summary: A client died without closing its session.

  - name: no server is discovered at all
    interval: 15s
    alert_rule_test:
      - alertname: SonolockDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: sonolock}
            exp_annotations:
              summary: A server does not answer. Its clients are holding the beam.
