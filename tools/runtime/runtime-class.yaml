apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: tinyvm
handler: tinyvm
# The most that a VM adds to its containers' limits. docs/runtime.md has the sum.
overhead:
  podFixed:
    memory: 64Mi
scheduling:
  nodeSelector:
    tinyvm: "true"
