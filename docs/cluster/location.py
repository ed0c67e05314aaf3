"""The code location, with each step sent to a Celery worker."""

import dagster_celery_config as celery
from dagster_celery import celery_executor

from mhb_dagster.orchestration import build_definitions

settings = {
    "broker": {"env": "REDIS_URL"},
    "backend": {"env": "REDIS_URL"},
    "config_source": {"broker_transport_options": celery.broker_transport_options},
}
defs = build_definitions(executor=celery_executor.configured(settings))
