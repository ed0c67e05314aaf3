"""Celery's settings. Workers read this module by its name, and location.py hands the same to the executor."""

import os

broker_url = result_backend = os.environ["REDIS_URL"]
worker_prefetch_multiplier = 1

# A step is acknowledged when it ends, so that the step of a worker that dies is given to another.
task_acks_late = task_reject_on_worker_lost = True
broker_transport_options = {
    "visibility_timeout": int(os.environ.get("REDELIVER_AFTER_SECONDS", "3600")),
    "unacked_restore_throttle": 1,
}
