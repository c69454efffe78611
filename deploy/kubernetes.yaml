# Two replicas behind a Service, with their models from a bucket. Push the image, name it below, and
# create the secrets. rclone takes any other setting as a variable too, such as RCLONE_S3_ENDPOINT.
#   kubectl create secret generic softwood \
#     --from-literal=SOFTWOOD_API_KEY=… --from-literal=SOFTWOOD_STATE=postgresql://…
#   kubectl create secret generic softwood-bucket --from-literal=MODELS=:s3:BUCKET/models \
#     --from-literal=RCLONE_S3_PROVIDER=AWS --from-literal=RCLONE_S3_REGION=… \
#     --from-literal=RCLONE_S3_ACCESS_KEY_ID=… --from-literal=RCLONE_S3_SECRET_ACCESS_KEY=…
apiVersion: apps/v1
kind: Deployment
metadata:
  name: softwood
spec:
  replicas: 2
  selector:
    matchLabels: {app: softwood}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: softwood}
    spec:
      automountServiceAccountToken: false
      # Otherwise the Service below sets SOFTWOOD_PORT=tcp://…, which is also our port's variable.
      enableServiceLinks: false
      # The drain, and --max-transfer-seconds for the last requests.
      terminationGracePeriodSeconds: 135
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The server starts only with a whole copy. Later syncs may fail: it keeps what it has.
        - &rclone
          name: first-sync
          image: rclone/rclone:1.73
          command: [sh, -c, 'rclone sync --checksum --fast-list "$MODELS" /models']
          envFrom:
            - secretRef: {name: softwood-bucket}
          env:
            - {name: RCLONE_CONFIG, value: /dev/null}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext: &restricted
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models}
      containers:
        - name: softwood
          image: softwood:0.2.0
          ports:
            - {name: http, containerPort: 8000}
          env:
            # Go on answering while the pod is being taken out of the Service.
            - {name: SOFTWOOD_DRAIN_SECONDS, value: "10"}
            # Named, so that a pod without a shared store does not start.
            - name: SOFTWOOD_STATE
              valueFrom:
                secretKeyRef: {name: softwood, key: SOFTWOOD_STATE}
          envFrom:
            - secretRef: {name: softwood}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 3
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {cpu: "1", memory: 4Gi}
          securityContext: *restricted
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: state, mountPath: /state}
        - <<: *rclone
          name: sync
          command:
            - sh
            - -c
            - |
              trap exit TERM
              while :; do
                rclone sync --checksum --fast-list "$MODELS" /models
                sleep "${SYNC_SECONDS:-30}" & wait
              done
      volumes:
        - name: models
          emptyDir: {}
        - name: state
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: softwood
spec:
  selector: {app: softwood}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: softwood
spec:
  minAvailable: 1
  selector:
    matchLabels: {app: softwood}
