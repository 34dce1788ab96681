# Add this file to Prometheus's `rule_files`. The scrape job must be named gpufrac.
groups:
  - name: gpufrac
    rules:
      - alert: GPUFracBrokerDown
        expr: up{job="gpufrac"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The broker on {{ $labels.instance }} is down, so parked notebooks cannot resume.
      - alert: GPUFracProcessLost
        expr: increase(gpufrac_lost_processes_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: The driver lost a process on GPU {{ $labels.gpu }} of {{ $labels.instance }}.
      - alert: GPUFracDriverMismatch
        expr: gpufrac_driver_mismatch == 1
        labels: {severity: critical}
        annotations:
          summary: NVIDIA's libraries on {{ $labels.instance }} no longer match its kernel module. Parking has stopped until you reboot it.
      - alert: GPUFracHandoffOff
        expr: gpufrac_gpu_handoff == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Parking has stopped on GPU {{ $labels.gpu }} of {{ $labels.instance }}. Run `gpufrac status` there to see why.
      - alert: GPUFracSlowResumes
        expr: histogram_quantile(0.95, rate(gpufrac_resume_wait_seconds_bucket[30m])) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Notebooks on {{ $labels.instance }} often wait more than 30 seconds for the GPU.
      - alert: GPUFracThrashing
        expr: 60 * rate(gpufrac_handoffs_total{direction="park"}[15m]) > 4
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.instance }} parks processes more than four times a minute. Raise Broker.idle_after or Broker.min_stay.
      - alert: GPUFracQueueStalled
        expr: gpufrac_jobs{state="queued"} > 0 and ignoring (state) increase(gpufrac_job_wait_seconds_count[1h]) == 0
        for: 5h
        labels: {severity: warning}
        annotations:
          summary: Jobs are queued on {{ $labels.instance }}, and none has started for hours. Run `gpufrac why JOB` there to see why.
      - alert: GPUFracStrays
        expr: gpufrac_strays > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a GPU process that gpufrac does not control ({{ $labels.reason }}). Run `gpufrac status` there to see it."
