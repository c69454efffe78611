# promtool test rules tests/service/alerts.yaml
# Each case lists every alert that is firing, so it also shows which models stay quiet.
rule_files: [../../deploy/alerts.yaml]
evaluation_interval: 2m
tests:
  - name: a fall in quality fires for as long as it lasts
    interval: 4m
    input_series:
      - {series: 'softwood_live_accuracy{model="fell"}', values: 0.9x400 0.7x700 0.9x100}
      - {series: 'softwood_live_labelled{model="fell"}', values: 1000x1200}
      - {series: 'softwood_validation_accuracy{model="fell"}', values: 0.9x1200}
      - {series: 'softwood_live_accuracy{model="unvalidated"}', values: 0.9x400 0.7x800}
      - {series: 'softwood_live_labelled{model="unvalidated"}', values: 1000x1200}
      - {series: 'softwood_live_accuracy{model="few-labels"}', values: 0.9x400 0.5x800}
      - {series: 'softwood_live_labelled{model="few-labels"}', values: 50x1200}
      - {series: 'softwood_validation_accuracy{model="few-labels"}', values: 0.9x1200}
      - {series: 'softwood_live_rmse{model="rose", target="a"}', values: 10x400 15x700 10x100}
      - {series: 'softwood_live_labelled{model="rose"}', values: 1000x1200}
      - {series: 'softwood_validation_rmse{model="rose"}', values: 10x1200}
      - {series: 'softwood_live_rmse{model="two", target="large"}', values: 14x1200}
      - {series: 'softwood_live_rmse{model="two", target="small"}', values: 1x400 2x800}
      - {series: 'softwood_live_labelled{model="two"}', values: 1000x1200}
      - {series: 'softwood_validation_rmse{model="two"}', values: 10x1200}
    promql_expr_test:
      - expr: &firing count by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 26h
        exp_samples: []
      - expr: *firing
        eval_time: 30h
        exp_samples:
          - &fell {labels: '{alertname="SoftwoodAccuracyFell", model="fell"}', value: 1}
          - &rose {labels: '{alertname="SoftwoodErrorRose", model="rose"}', value: 1}
          - {labels: '{alertname="SoftwoodAccuracyFell", model="unvalidated"}', value: 1}
          - {labels: '{alertname="SoftwoodErrorRose", model="two"}', value: 1}
      - {expr: *firing, eval_time: 72h, exp_samples: [*fell, *rose]}
      - {expr: *firing, eval_time: 75h, exp_samples: []}

  - name: faults that are there from the first scrape
    interval: 1m
    input_series:
      - {series: 'softwood_store_up{model="no-store"}', values: 0x30 1x30}
      - {series: 'softwood_version{model="no-store"}', values: 0x30 1x30}
      - {series: 'softwood_version_not_loaded{model="no-store"}', values: 1x30 0x30}
      - {series: 'softwood_version{model="damaged"}', values: 6x30 7x30}
      - {series: 'softwood_version_not_loaded{model="damaged"}', values: 1x30 0x30}
      - {series: 'softwood_version{model="copying"}', values: 6x60}
      - {series: 'softwood_version_not_loaded{model="copying"}', values: 0x15 1x6 0x40}
      - {series: 'softwood_version{model="only-staged"}', values: 0x60}
      - {series: 'softwood_version_not_loaded{model="only-staged"}', values: 0x60}
      - {series: 'softwood_store_up{model="full", pod="a"}', values: 0x30 1x30}
      - {series: 'softwood_store_up{model="full", pod="b"}', values: 1x60}
      - {series: softwood_keys_stale, values: 1x30 0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SoftwoodStoreDown", model="no-store"}', value: 1}
          - {labels: '{alertname="SoftwoodModelDown", model="no-store"}', value: 1}
          - {labels: '{alertname="SoftwoodVersionNotLoaded", model="no-store"}', value: 1}
          - {labels: '{alertname="SoftwoodVersionNotLoaded", model="damaged"}', value: 1}
          - {labels: '{alertname="SoftwoodStoreDown", model="full"}', value: 1}
          - {labels: '{alertname="SoftwoodKeysStale"}', value: 1}
      - {expr: *firing, eval_time: 40m, exp_samples: []}

  - name: drift and the prediction log
    interval: 1m
    input_series:
      - {series: 'softwood_drifted{model="moved", column="age"}', values: 1x60 0x120}
      - {series: 'softwood_drifted{model="briefly", column="age"}', values: 0x40 1x20 0x120}
      - {series: 'softwood_prediction_drifted{model="moved"}', values: 1x60 0x120}
      - {series: 'softwood_dropped_predictions_total{model="busy"}', values: 0+5x60 300x120}
      - {series: 'softwood_evicted_predictions_total{model="busy"}', values: 0x30 9x150}
      - {series: 'softwood_evicted_predictions_total{model="roomy"}', values: 0x180}
    promql_expr_test:
      - expr: *firing
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="SoftwoodColumnDrifted", model="moved"}', value: 1}
          - {labels: '{alertname="SoftwoodAnswersDrifted", model="moved"}', value: 1}
          - {labels: '{alertname="SoftwoodPredictionsNotLogged", model="busy"}', value: 1}
          - {labels: '{alertname="SoftwoodPredictionsEvicted", model="busy"}', value: 1}
      - {expr: *firing, eval_time: 150m, exp_samples: []}

  # The tests' clock starts at 0, where "never" would look like "just now".
  - name: a store that went back fires for a day
    interval: 4m
    input_series:
      - {series: softwood_store_went_back_timestamp_seconds, values: 0x450 108000x400}
    promql_expr_test:
      - {expr: *firing, eval_time: 29h, exp_samples: []}
      - expr: *firing
        eval_time: 53h
        exp_samples: [{labels: '{alertname="SoftwoodStoreWentBack"}', value: 1}]
      - {expr: *firing, eval_time: 55h, exp_samples: []}
