apiVersion: v1
kind: Namespace
metadata:
  name: hutch-ray
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: hutch
spec:
  rayVersion: "2.61.0"
  # KubeRay keeps the token in a Secret of the cluster's name.
  authOptions:
    mode: token
  headGroupSpec:
    rayStartParams:
      # No sandbox is placed on the head.
      num-cpus: "0"
      disable-usage-stats: "true"
    template:
      spec:
        automountServiceAccountToken: false
        securityContext:
          runAsNonRoot: true
          runAsUser: 1000
          runAsGroup: 1000
          seccompProfile:
            type: RuntimeDefault
        containers:
          - name: ray
            image: hutch
            resources:
              limits: { cpu: 1, memory: 4Gi }
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
  workerGroupSpecs:
    - groupName: sandboxes
      replicas: 2
      minReplicas: 0
      maxReplicas: 100
      rayStartParams: {}
      template:
        spec:
          automountServiceAccountToken: false
          # The pod's own process 1 then reaps the supervisors of sandboxes.
          shareProcessNamespace: true
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: ray
              image: hutch
              # Ray shares these out among the sandboxes.
              resources:
                limits: { cpu: 4, memory: 8Gi }
              volumeMounts:
                - name: store
                  mountPath: /var/lib/hutch
              securityContext:
                allowPrivilegeEscalation: false
                capabilities:
                  drop: [ALL]
          volumes:
            - name: store
              emptyDir:
                sizeLimit: 50Gi
---
# Ray runs any code that it is sent, so only its own pods, and namespaces with this label, reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: hutch
spec:
  podSelector: {}
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              hutch-client: "true"
