# Two replicas behind a Service. Push the image, name it below, and create the secret:
#   kubectl create secret generic softwood \
#     --from-literal=SOFTWOOD_API_KEY=… --from-literal=SOFTWOOD_STATE=postgresql://…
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
      terminationGracePeriodSeconds: 135
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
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
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            # The image holds the example models. Mount your own at /models, read-only.
            - {name: state, mountPath: /state}
      volumes:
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
