# Two replicas that share their sessions through Redis. It needs two secrets:
#
#   kubectl create secret tls believer-tls --cert server.pem --key server.key
#   kubectl create secret generic believer --from-file token --from-literal store=redis://HOST:6379
apiVersion: apps/v1
kind: Deployment
metadata:
  name: believer
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: believer }
  template:
    metadata:
      labels: { app: believer }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: believer
          image: believer # Replace with the image built from deploy/Dockerfile.
          args:
            - sphinx
            - --health-address=0.0.0.0:50052
            - --metrics-address=0.0.0.0:9090
            - --tls-cert=/secrets/tls/tls.crt
            - --tls-key=/secrets/tls/tls.key
            - --token-file=/secrets/believer/token
          env:
            - name: BELIEVER_STORE
              valueFrom:
                secretKeyRef: { name: believer, key: store }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: health, containerPort: 50052 }
            - { name: metrics, containerPort: 9090 }
          # Readiness follows the store. Liveness does not, since a restart would not mend it.
          readinessProbe:
            grpc: { port: 50052, service: believer.v1.Agent }
            periodSeconds: 2
          livenessProbe:
            grpc: { port: 50052 }
            initialDelaySeconds: 10
            timeoutSeconds: 5
          lifecycle:
            preStop:
              # Lets the Service stop sending new connections here before SIGTERM arrives.
              exec: { command: [sleep, "3"] }
          resources:
            requests: { cpu: "1", memory: 256Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tls, mountPath: /secrets/tls, readOnly: true }
            - { name: token, mountPath: /secrets/believer, readOnly: true }
      volumes:
        - name: tls
          secret: { secretName: believer-tls }
        - name: token
          secret:
            secretName: believer
            items: [{ key: token, path: token }]
---
apiVersion: v1
kind: Service
metadata:
  name: believer
spec:
  selector: { app: believer }
  ports:
    - { name: grpc, port: 50051, targetPort: grpc }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: believer
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: believer }
