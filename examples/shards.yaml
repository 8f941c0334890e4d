# One campaign as an indexed Job of Kubernetes. It has not been run on a cluster.
# The image has quantfuzz, binutils and the toolchains, and the claim is one that many pods can write to.
apiVersion: batch/v1
kind: Job
metadata:
  name: quantfuzz
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  template:
    spec:
      # A pod that starts again resumes its folder.
      restartPolicy: OnFailure
      containers:
        - name: shard
          image: YOUR_IMAGE
          command: [sh, -c]
          args:
            - |
              shard=$((JOB_COMPLETION_INDEX + 1))
              quantfuzz fuzz --seed 7 --shard "$shard/8" --jobs 2 --time 1h --out "/campaign/shard-$shard"
              # A new bug is no failure of the job.
              [ $? -le 1 ]
          resources:
            requests: {cpu: 2, memory: 4Gi}
          volumeMounts:
            - {name: campaign, mountPath: /campaign}
      volumes:
        - name: campaign
          persistentVolumeClaim: {claimName: quantfuzz}
