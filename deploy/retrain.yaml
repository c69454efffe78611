# Retrains the model `tickets` every six hours, beside the Deployment of kubernetes.yaml.
#   docker build --build-arg EXTRAS=train -t softwood-train:0.2.0 .
# Push that image, and name it, your model and your data below. Create the two claims. A version
# reaches the Deployment if that has `softwood-models` as its `models` volume, in place of rclone.
# Pods on several nodes need it to be ReadWriteMany.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: softwood-retrain
spec:
  schedule: "0 */6 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A version that is refused is no failure. Only an error, such as a server that is down, is.
      backoffLimit: 2
      activeDeadlineSeconds: 21000
      template:
        metadata:
          labels: {app: softwood-retrain}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: retrain
              image: softwood-train:0.2.0
              args: [retrain, /models/tickets, /data/tickets.csv, --from, "http://softwood"]
              env:
                - name: SOFTWOOD_API_KEY
                  valueFrom:
                    secretKeyRef: {name: softwood, key: SOFTWOOD_API_KEY}
              resources:
                requests: {cpu: "2", memory: 2Gi}
                limits: {cpu: "2", memory: 8Gi}
              securityContext:
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: models, mountPath: /models}
                - {name: data, mountPath: /data, readOnly: true}
                - {name: state, mountPath: /state}
          volumes:
            - name: models
              persistentVolumeClaim: {claimName: softwood-models}
            - name: data
              persistentVolumeClaim: {claimName: softwood-data}
            - name: state
              emptyDir: {}
