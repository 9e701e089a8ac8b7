# The gateway at the level full, under Pod Security "baseline" of Kubernetes 1.35 or later. On each
# node, copy deploy/seccomp.json to /var/lib/kubelet/seccomp/hutch.json and load deploy/apparmor.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../confined
patches:
  - target:
      kind: Namespace
    patch: |
      - op: replace
        path: /metadata/labels/pod-security.kubernetes.io~1enforce
        value: baseline
  - target:
      kind: StatefulSet
    patch: |
      # Kubernetes unmasks /proc only for a pod in a user namespace.
      - op: add
        path: /spec/template/spec/hostUsers
        value: false
      - op: add
        path: /spec/template/spec/containers/0/securityContext/procMount
        value: Unmasked
      - op: replace
        path: /spec/template/spec/securityContext/seccompProfile
        value: { type: Localhost, localhostProfile: hutch.json }
      # Leave this out on nodes without AppArmor.
      - op: add
        path: /spec/template/spec/securityContext/appArmorProfile
        value: { type: Localhost, localhostProfile: hutch-container }
      - op: replace
        path: /spec/template/spec/containers/0/args/0
        value: --level=full
