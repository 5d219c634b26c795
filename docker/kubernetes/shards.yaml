# Three shards. docs/kubernetes.md shows how to make the Secret that they and their workers share.
apiVersion: v1
kind: Service
metadata:
  name: gradserve
spec:
  clusterIP: None
  # A shard's name must resolve while it recovers, or resolvers would cache its absence.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: gradserve}
  ports:
    - {name: grpc, port: 7470}
    - {name: https, port: 7471}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gradserve
spec:
  serviceName: gradserve
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: gradserve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gradserve}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # Their variables would start with GRADSERVE_, as the flags' do.
      terminationGracePeriodSeconds: 120 # For the last checkpoints.
      securityContext:
        runAsNonRoot: true
        runAsUser: 7470
        runAsGroup: 7470
        fsGroup: 7470
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: gradserve}
      containers:
        - name: server
          image: gradserve
          imagePullPolicy: IfNotPresent
          args:
            - --listen=0.0.0.0:7470
            - --http=0.0.0.0:7471
            - --data-dir=/data/gradserve # The volume's own root belongs to root.
            - --credentials-dir=/credentials
            - --threads=2 # As many as the request below. With no CPU limit, the default is the node's.
          ports:
            - {name: grpc, containerPort: 7470}
            - {name: https, containerPort: 7471}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          # The kubelet's own gRPC probe cannot speak TLS. This makes the same health call.
          startupProbe:
            exec: &health {command: [gradserve, health]}
            periodSeconds: 2
            timeoutSeconds: 20
            failureThreshold: 900 # It listens only once it has recovered.
          readinessProbe: {exec: *health, periodSeconds: 10, timeoutSeconds: 20}
          livenessProbe: {exec: *health, periodSeconds: 10, timeoutSeconds: 20, failureThreshold: 6}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: credentials, mountPath: /credentials, readOnly: true}
      volumes:
        - name: credentials
          secret: {secretName: gradserve, defaultMode: 288} # 0440
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
