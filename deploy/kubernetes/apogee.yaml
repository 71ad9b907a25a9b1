# Three nodes in mutual backup that let in only users. They need the Secret "apogee": see docs/deploying.md.
apiVersion: v1
kind: Service
metadata:
  name: apogee-nodes
  labels: {app.kubernetes.io/name: apogee}
spec:
  clusterIP: None
  # No node is ready until it has found the others.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: apogee}
  ports:
    - {name: namesrv, port: 9876, targetPort: namesrv}
---
# For clients. Classic ones go on to the nodes' own names, which they get from the routes.
apiVersion: v1
kind: Service
metadata:
  name: apogee
  labels: {app.kubernetes.io/name: apogee}
spec:
  selector: {app.kubernetes.io/name: apogee}
  ports:
    - {name: namesrv, port: 9876, targetPort: namesrv}
    - {name: grpc, port: 8081, targetPort: grpc}
    - {name: http, port: 9875, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: apogee
  labels: {app.kubernetes.io/name: apogee}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: apogee}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: apogee
  labels: {app.kubernetes.io/name: apogee}
spec:
  # The nodes are those of --peers, so this number is not for scaling.
  replicas: 3
  serviceName: apogee-nodes
  # A new cluster forms only once all three have started.
  podManagementPolicy: Parallel
  # An update waits for clients to poll their routes before it takes the next node.
  minReadySeconds: 35
  selector:
    matchLabels: {app.kubernetes.io/name: apogee}
  template:
    metadata:
      labels: {app.kubernetes.io/name: apogee}
    spec:
      # A node that stops passes its clients on for up to 35 s.
      terminationGracePeriodSeconds: 60
      # A Service named apogee-http would otherwise set APOGEE_HTTP_PORT.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10911
        runAsGroup: 10911
        fsGroup: 10911
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: apogee}
      containers:
        - name: apogee
          # No image is published. Build deploy/Dockerfile, push it, and name it here.
          image: registry.invalid/apogee
          args:
            - serve
            - --peers=apogee-0.$(DOMAIN),apogee-1.$(DOMAIN),apogee-2.$(DOMAIN)
            - --log-format=json
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            # In full, since a pod has its own full name in /etc/hosts before DNS has it.
            - name: DOMAIN
              value: apogee-nodes.$(NAMESPACE).svc.cluster.local
            - name: APOGEE_ADMIN_PASSWORD
              valueFrom:
                secretKeyRef: {name: apogee, key: admin-password}
            - name: APOGEE_CLUSTER_SECRET
              valueFrom:
                secretKeyRef: {name: apogee, key: cluster-secret}
          ports:
            - {name: namesrv, containerPort: 9876}
            - {name: grpc, containerPort: 8081}
            - {name: http, containerPort: 9875}
            - {name: broker-a, containerPort: 10911}
            - {name: broker-b, containerPort: 10921}
            - {name: broker-c, containerPort: 10931}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          # Not /healthz, which fails while a node recovers or has no majority: a restart mends neither.
          livenessProbe:
            tcpSocket: {port: http}
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/apogee}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
