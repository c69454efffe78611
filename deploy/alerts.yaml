# Prometheus alert rules: list this file under `rule_files`. All but the last three need the server
# to run with --log-predictions. Every replica measures the same log, hence `max by`.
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
      - alert: SoftwoodAccuracyFell
        expr: >-
          max by (model) (softwood_live_accuracy and softwood_live_labelled >= 200)
          < max by (model) (
            softwood_live_accuracy offset 1d and softwood_live_labelled offset 1d >= 200
          ) - 0.1
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "The live accuracy of {{ $labels.model }} fell by 10 points in a day."
          description: Look for a careless source among the suspect lessons, or roll back.
      - alert: SoftwoodErrorRose
        expr: >-
          max by (model, target) (softwood_live_rmse and ignoring (target) softwood_live_labelled >= 200)
          > 1.25 * max by (model, target) (
            softwood_live_rmse offset 1d and ignoring (target) softwood_live_labelled offset 1d >= 200
          )
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "The live RMSE of {{ $labels.model }} rose by a quarter in a day."
          description: Look for a careless source among the suspect lessons, or roll back.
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
          summary: "{{ $labels.model }} cannot reach its example store, and so cannot be taught."
      - alert: SoftwoodStoreWentBack
        expr: time() - max(softwood_store_went_back_timestamp_seconds) < 86400
        labels: {severity: critical}
        annotations:
          summary: The example store has lost commits, as after a failover or a restored backup.
          description: >-
            Lessons since then are gone, and deleted examples are back: teach and delete them again.
      - alert: SoftwoodVersionNotLoaded
        expr: sum by (model) (increase(softwood_load_failures_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A version of {{ $labels.model }} failed to load; its description says why."
