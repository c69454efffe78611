# Prometheus alert rules: list this file under `rule_files`. Those on drift, quality and logging need
# --log-predictions. Every replica measures the same log, hence `max by`.
groups:
  - name: softwood
    rules:
      - alert: SoftwoodColumnDrifted
        # A column that counts time always drifts: leave it out with {column!="NAME"}.
        expr: max by (model, column) (softwood_drifted) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The column {{ $labels.column }} of {{ $labels.model }} has moved since training."
          description: Check what sends it. If the change is real, label the queue and retrain.
      - alert: SoftwoodAnswersDrifted
        expr: max by (model) (softwood_prediction_drifted) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} gives another mix of answers than it did in training."
          description: Look at its drifted columns, and at what it was taught lately.
      # A fall is measured from the version's validation score, so the alert lasts as long as it
      # does, and from the day before, for a model that has no such score or had gone beyond it.
      - alert: SoftwoodAccuracyFell
        expr: >-
          max by (model) (softwood_live_accuracy and softwood_live_labelled >= 200)
          < min by (model) (softwood_validation_accuracy) - 0.1
          or max by (model) (softwood_live_accuracy and softwood_live_labelled >= 200)
          < max by (model) (
            softwood_live_accuracy offset 1d and softwood_live_labelled offset 1d >= 200
          ) - 0.1
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "The live accuracy of {{ $labels.model }} has fallen by 10 points."
          description: Look for drift, and for a careless source of lessons. Retrain, or roll back.
      - alert: SoftwoodErrorRose
        # Validation has one RMSE for all targets: the root of their mean squared error.
        expr: >-
          sqrt(avg by (model) (
            softwood_live_rmse ^ 2 and ignoring (target) softwood_live_labelled >= 200
          )) > 1.25 * max by (model) (softwood_validation_rmse)
          or max by (model) (
            max by (model, target) (
              softwood_live_rmse and ignoring (target) softwood_live_labelled >= 200
            ) > 1.25 * max by (model, target) (
              softwood_live_rmse offset 1d and ignoring (target) softwood_live_labelled offset 1d >= 200
            )
          )
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "The live RMSE of {{ $labels.model }} has risen by a quarter."
          description: Look for drift, and for a careless source of lessons. Retrain, or roll back.
      - alert: SoftwoodPredictionsNotLogged
        expr: sum by (model) (rate(softwood_dropped_predictions_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Predictions of {{ $labels.model }} are answered but not logged."
          description: The store is down or too slow. Feedback on these predictions will get a 404.
      - alert: SoftwoodPredictionsEvicted
        expr: sum by (model) (increase(softwood_evicted_predictions_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The log of {{ $labels.model }} is full, and drops predictions before they expire."
          description: Their outcomes will find no match. Raise --max-log-bytes.
      - alert: SoftwoodStoreDown
        expr: min by (model) (softwood_store_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} cannot read or write its example store, and so cannot be taught."
          description: The database may be down, or its disk full. The log says why.
      - alert: SoftwoodStoreWentBack
        expr: time() - max(softwood_store_went_back_timestamp_seconds) < 86400
        labels: {severity: critical}
        annotations:
          summary: The example store has lost commits, as after a failover or a restored backup.
          description: >-
            Lessons since then are gone, and deleted examples are back: teach and delete them again.
      - alert: SoftwoodVersionNotLoaded
        # A version that is still being copied fails too, hence the wait.
        expr: max by (model) (softwood_version_not_loaded) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The newest version of {{ $labels.model }} does not load; its description says why."
      - alert: SoftwoodModelDown
        expr: max by (model) (softwood_version == 0 and softwood_version_not_loaded == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No version of {{ $labels.model }} has loaded, so it answers 503."
      - alert: SoftwoodKeysStale
        expr: max(softwood_keys_stale) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The file of keys cannot be read, so a key that was taken out of it still works.
