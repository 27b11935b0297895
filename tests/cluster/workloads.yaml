apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {colour: red}
---
apiVersion: v1
kind: Secret
metadata: {name: keys}
stringData: {key: old}
---
# One container serves what the other writes. The second also has a server on the pod's loopback.
apiVersion: v1
kind: Pod
metadata: {name: shop, labels: {app: shop}}
spec:
  runtimeClassName: tinyvm
  nodeSelector: {kubernetes.io/hostname: node-1}
  terminationGracePeriodSeconds: 1
  volumes:
    - {name: pages, emptyDir: {}}
    - {name: settings, configMap: {name: settings}}
    - {name: keys, secret: {secretName: keys}}
  containers:
    - name: server
      image: localhost/box:1
      command: [httpd, -f, -p, "8000", -h, /pages]
      securityContext: {runAsUser: 1000, readOnlyRootFilesystem: true, seccompProfile: {type: RuntimeDefault}}
      readinessProbe: {httpGet: {port: 8000, path: /page}, timeoutSeconds: 30}
      resources: {limits: {memory: 64Mi}}
      volumeMounts: [{name: pages, mountPath: /pages}]
    - name: writer
      image: localhost/box:1
      command: [sh, -c, "echo written >/pages/page; echo logged; touch /alive; echo private >/page; exec httpd -f -p 127.0.0.1:9000 -h /"]
      livenessProbe: {exec: {command: [test, -e, /alive]}, timeoutSeconds: 60, initialDelaySeconds: 20, failureThreshold: 1}
      resources: {limits: {memory: 64Mi}}
      volumeMounts: [{name: pages, mountPath: /pages}, {name: settings, mountPath: /settings}, {name: keys, mountPath: /keys}]
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec: {clusterIP: 10.96.0.80, selector: {app: shop}, ports: [{port: 80, targetPort: 8000}]}
---
apiVersion: v1
kind: Pod
metadata: {name: customer}
spec:
  runtimeClassName: tinyvm
  nodeSelector: {kubernetes.io/hostname: node-1}
  terminationGracePeriodSeconds: 1
  containers: [{name: shell, image: localhost/box:1, resources: {limits: {memory: 128Mi}}}]
---
# One pod on each node.
apiVersion: batch/v1
kind: Job
metadata: {name: sums}
spec:
  completions: NODES
  parallelism: NODES
  backoffLimit: 0
  template:
    spec:
      runtimeClassName: tinyvm
      restartPolicy: Never
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {job-name: sums}}}
      containers:
        - name: sum
          image: localhost/box:1
          command: [sh, -c, "echo $((6 * 7)) $(stat -fc %T /)"]
          resources: {limits: {memory: 128Mi}}
