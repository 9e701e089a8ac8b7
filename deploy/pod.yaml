# hutch at the level full in a pod, for Kubernetes 1.33 or later. On each node, copy seccomp.json to
# /var/lib/kubelet/seccomp/hutch.json and load the profile in ./apparmor.
apiVersion: v1
kind: Pod
metadata:
  name: hutch
spec:
  # Kubernetes unmasks /proc only for a pod in a user namespace.
  hostUsers: false
  # The pod's own process 1 then reaps the supervisors of sandboxes that stay.
  shareProcessNamespace: true
  automountServiceAccountToken: false
  containers:
    - name: agent
      # Built from the Dockerfile, and pushed to your registry.
      image: registry.example.com/hutch
      command: [sleep, infinity]
      env:
        # The top of an emptyDir is root's, and a store must be its user's own.
        - name: HUTCH_HOME
          value: /var/lib/hutch/store
      volumeMounts:
        - name: store
          mountPath: /var/lib/hutch
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
        procMount: Unmasked
        seccompProfile:
          type: Localhost
          localhostProfile: hutch.json
        # Leave this out on nodes without AppArmor.
        appArmorProfile:
          type: Localhost
          localhostProfile: hutch-container
  volumes:
    - name: store
      emptyDir: {}
