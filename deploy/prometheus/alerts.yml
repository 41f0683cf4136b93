# Alerts call a person. They are seconds late: only the gate and its expiry hold the beam.
groups:
  - name: sonolock
    rules:
      - alert: SonolockDown
        expr: up{job="sonolock"} == 0 or absent(up{job="sonolock"})
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: A server does not answer. Its clients are holding the beam.

      - alert: SonolockRestarting
        expr: changes(process_start_time_seconds{job="sonolock"}[15m]) >= 3
        labels: {severity: critical}
        annotations:
          summary: The server keeps restarting. Read its log.

      - alert: SonolockTrackerFault
        expr: increase(sonolock_holds_total{reason="tracker_fault"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: A tracker failed and its session is latched. The log has the traceback.

      - alert: SonolockStorageFailed
        expr: increase(sonolock_storage_failures_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: A journal or recording has stopped. Check the disk.

      - alert: SonolockCertificateExpiring
        expr: sonolock_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: A certificate has under 30 days left. Renew it, and send the server SIGHUP.

      - alert: SonolockCertificateExpired
        expr: sonolock_certificate_expiry_timestamp_seconds - time() <= 0
        labels: {severity: critical}
        annotations:
          summary: A certificate has expired, and clients cannot connect.

      - alert: SonolockReloadFailed
        expr: sonolock_reload_failed == 1
        labels: {severity: warning}
        annotations:
          summary: The old certificates and tokens are still in force. The log names the bad file.

      # Results are counted against a bucket's end. A quantile would guess between two ends.
      - alert: SonolockResultsLate
        expr: >
          sum without (le) (rate(sonolock_result_age_seconds_bucket{le="0.2"}[1m]))
          / rate(sonolock_result_age_seconds_count[1m]) < 0.99
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of live results are over 200 ms old. See the latency by stage.

      - alert: SonolockDroppingFrames
        expr: >
          sum without (outcome) (rate(sonolock_frames_total{outcome="dropped"}[1m]))
          / rate(sonolock_frames_received_total[1m]) > 0.05
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of frames are dropped. The server or the network is overloaded.

      - alert: SonolockRejectingFrames
        expr: >
          sum without (outcome) (rate(sonolock_frames_total{outcome="rejected"}[1m]))
          / rate(sonolock_frames_received_total[1m]) > 0.01
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of frames are rejected. Check the feeder's clock and images.

      # A probe is often off the skin during set-up, so these two need an armed session.
      - alert: SonolockLandmarksLost
        expr: >
          sum without (state) (rate(sonolock_observations_total{state!="tracking"}[1m]))
          / sum without (state) (rate(sonolock_observations_total[1m])) > 0.2
          and rate(sonolock_armed_seconds_total[1m]) > 0
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: Over 20% of positions are lost or uncertain. Check the probe's contact.

      - alert: SonolockLowDutyCycle
        expr: >
          rate(sonolock_beam_on_seconds_total[2m]) / rate(sonolock_armed_seconds_total[2m]) < 0.1
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: The beam is allowed under 10% of the armed time. The baseline may have drifted.

      - alert: SonolockNearlyFull
        expr: sum without (purpose) (sonolock_sessions) / sonolock_max_sessions > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 90% of the sessions are in use. New ones will soon be refused.

      - alert: SonolockClientVanished
        expr: increase(sonolock_leases_expired_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: A client died without closing its session.
