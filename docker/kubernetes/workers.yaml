# Two workers that train on Fashion-MNIST against the shards of shards.yaml.
apiVersion: batch/v1
kind: Job
metadata:
  name: gradserve-workers
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 20 # A worker that starts again carries on from the session.
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 7470
        runAsGroup: 7470
        fsGroup: 7470
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: gradserve-example-worker
          imagePullPolicy: IfNotPresent
          args:
            - gradserve-0.gradserve:7470,gradserve-1.gradserve:7470,gradserve-2.gradserve:7470
            - $(SEED)
          env:
            - {name: GRADSERVE_CREDENTIALS, value: /credentials/credentials}
            - name: SEED
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: credentials, mountPath: /credentials, readOnly: true}
      volumes:
        - name: credentials
          secret:
            secretName: gradserve
            defaultMode: 288 # 0440
            items: [{key: credentials, path: credentials}] # Not the servers' key.
