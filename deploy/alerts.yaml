# Example Prometheus rules. Scrape every replica, and tune the thresholds to your work.
groups:
  - name: leasehold
    rules:
      - alert: LeaseholdHasNoActiveServer
        expr: sum(leasehold_active) < 1 or absent(leasehold_active)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Nothing is being scheduled. Running tasks go on.

      # The name of the scrape job is yours.
      - alert: LeaseholdReplicaIsDown
        expr: up{job="leasehold"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer, so there is one server less to take over."

      - alert: LeaseholdCannotUseItsStore
        expr: leasehold_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use the store. Its /readyz says why."

      - alert: LeaseholdKeepsChangingServers
        expr: max(changes(leasehold_epoch[15m])) > 6
        labels: {severity: warning}
        annotations:
          summary: The active server changes more often than a deploy explains.

      - alert: LeaseholdQueueIsStuck
        expr: leasehold_oldest_ready_task_age_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A task in queue {{ $labels.queue }} has been ready for 15 minutes. Ask `leasehold why`."

      - alert: LeaseholdScheduleIsStuck
        expr: leasehold_schedule_stuck == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No connected worker could take the run of schedule {{ $labels.schedule }}."

      # For schedules that fire at least daily. Give the others rules of their own, by the label `schedule`.
      - alert: LeaseholdScheduleHasNotSucceeded
        expr: time() - leasehold_schedule_last_success_timestamp_seconds > 26 * 3600
        labels: {severity: warning}
        annotations:
          summary: "No run of schedule {{ $labels.schedule }} has succeeded for more than a day."

      - alert: LeaseholdIsLosingWorkers
        expr: sum(increase(leasehold_leases_lost_total[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: Workers are dying or being cut off while they run tasks.

      - alert: LeaseholdTasksAreFailing
        expr: >-
          sum(rate(leasehold_tasks_finished_total{state="failed"}[15m]))
          / sum(rate(leasehold_tasks_finished_total[15m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than a fifth of the tasks fail.

      - alert: LeaseholdCommitsAreSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(leasehold_commit_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The store's disk or network is slow.

      - alert: LeaseholdCommitHangs
        expr: leasehold_commit_pending_seconds > 10
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} waits for its store, so nothing starts or ends. Look for a lock or a stalled disk."

      - alert: LeaseholdHasSetRecordsAside
        expr: leasehold_records_set_aside > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read some stored tasks or jobs. Its log names them."

      # Four fifths of the default --max-unfinished-bytes.
      - alert: LeaseholdIsNearlyFull
        expr: leasehold_unfinished_bytes > 0.8 * 768 * 2^20
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Unfinished work is near its bound in memory, past which submits are refused.

      - alert: LeaseholdSweepFoundADisagreement
        expr: sum(increase(leasehold_sweep_repairs_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: The sweep repaired something that no fault explains. Look for a bug in a worker or the server.
