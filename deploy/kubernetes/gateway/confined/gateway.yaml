apiVersion: v1
kind: Namespace
metadata:
  name: hutch
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gateway
spec:
  # A sandbox lives in one pod's store, so a second replica would not know it.
  replicas: 1
  serviceName: gateway
  selector:
    matchLabels: { app: hutch-gateway }
  template:
    metadata:
      labels: { app: hutch-gateway }
    spec:
      automountServiceAccountToken: false
      # The pod's own process 1 then reaps the supervisors of sandboxes.
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        # By default each start would change the mode of every file of every image.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: gateway
          image: hutch
          command: [hutch, serve]
          args:
            - --level=confined
            - --listen=0.0.0.0:8790
            - --memory=2g
            - --max-sandboxes=20
            # Callers may ask for any public address, through the proxy. Private ones stay closed.
            - --allow-host=0.0.0.0/0
            - --allow-host=::/0
          env:
            - name: HUTCH_API_KEY
              valueFrom:
                secretKeyRef: { name: gateway, key: key }
          ports:
            - { name: http, containerPort: 8790 }
          readinessProbe:
            httpGet: { path: /health, port: http }
          resources:
            limits: { cpu: 4, memory: 8Gi }
          volumeMounts:
            - { name: store, mountPath: /var/lib/hutch }
            - { name: tmp, mountPath: /tmp }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      volumes:
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: store
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: { app: hutch-gateway }
  ports:
    - { name: http, port: 8790, targetPort: http }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gateway
spec:
  podSelector:
    matchLabels: { app: hutch-gateway }
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              hutch-client: "true"
      ports:
        - port: http
