# Prometheus rules for the sidecar. BerthDown expects the scrape job's name to contain "berth".
groups:
  - name: berth
    rules:
      - alert: BerthAbsent
        expr: absent(berth_stale)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No Berth sidecar is being scraped.
          description: Its rules may not hold. On kubeadm, an upgrade without --patches removes the sidecar.
      - alert: BerthDown
        expr: up{job=~".*berth.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A Berth process does not answer.
          description: "{{ $labels.instance }} is down. Read the log of its previous container."
      - alert: BerthStale
        expr: berth_stale == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Berth's view of the cluster is stale.
          description: "{{ $labels.instance }} answers as whenStale says. Its /readyz and its log give the reason."
      - alert: BerthAnsweringStale
        expr: sum without (verb) (rate(berth_stale_answers_total[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: kube-scheduler keeps getting answers from a stale Berth.
          description: "{{ $labels.instance }} answers as whenStale says. By default, the pods of gangs and of queues with a max wait."
      # Only the leader's sidecar is called, and only while there are pods to place.
      - alert: BerthNotCalled
        expr: |
          min by (job) (berth_last_call_age_seconds) > 3600
          and max by (job) (berth_pods - berth_pods offset 30m) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The cluster gains pods, but kube-scheduler has not called Berth for an hour.
          description: kube-scheduler lacks the extender, or the new pods use another scheduler.
      - alert: BerthSlow
        expr: |
          histogram_quantile(0.99, rate(berth_request_duration_seconds_bucket[10m])) > 0.5
          and rate(berth_request_duration_seconds_count[10m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Berth is holding up scheduling.
          description: "1 in 100 {{ $labels.verb }} calls to {{ $labels.instance }} takes over 0.5 s."
      - alert: BerthPolicyInvalid
        expr: berth_policy_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The policy file is bad.
          description: "{{ $labels.instance }} runs on an older policy, and would not start again."
      - alert: BerthKubernetesTooNew
        expr: berth_kubernetes_too_new == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The cluster's version of Kubernetes is newer than Berth knows.
          description: "{{ $labels.instance }} leaves the choice of node to kube-scheduler, and may misjudge pods. Upgrade Berth."
      - alert: BerthWakeupsFailing
        expr: rate(berth_wakeups_total{result="failed"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Berth can't wake waiting pods.
          description: "{{ $labels.instance }} fails to patch pods/status, so a pod may wait five minutes."
      - alert: BerthUnreadableInput
        expr: |
          increase(berth_unreadable_objects_total[15m]) > 0
          or increase(berth_bad_requests_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Berth could not read an object or a call.
          description: "The ledger of {{ $labels.instance }} may be short of something."
      - alert: BerthQueueNearlyFull
        expr: max by (job, queue, resource) (berth_queue_usage / (berth_queue_max > 0)) > 0.9
        for: 30m
        labels: {severity: info}
        annotations:
          summary: A queue is near its max.
          description: "{{ $labels.queue }} uses {{ $value | humanizePercentage }} of its {{ $labels.resource }}."
      # The oldest wait falls whenever the oldest pod starts, so a long queue that moves is not stuck.
      - alert: BerthQueueStuck
        expr: |
          max by (queue) (
            berth_queue_oldest_wait_seconds > 3600
            and resets(berth_queue_oldest_wait_seconds[1h]) == 0
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A queue's oldest pod has not moved for an hour.
          description: "A pod in {{ $labels.queue }} has waited {{ $value | humanizeDuration }}. `berth apps` shows what for."
