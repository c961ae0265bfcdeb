instanceTypes:
  standard-4: {hourly: 0.19}
  standard-8: {hourly: 0.38}
  compute-8: # The cluster has no such node, so the file gives its size.
    monthly: 215
    allocatable: {cpu: 7900m, memory: 15Gi}
