storage:
  postgres:
    postgres_db:
      scheme: postgresql+psycopg2
      hostname: { env: PGHOST }
      port: { env: PGPORT }
      username: { env: PGUSER }
      password: { env: PGPASSWORD }
      db_name: { env: PGDATABASE }

# The machines share no disk. Dagster's event log, in Postgres, has all that mhb reports.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

concurrency:
  runs:
    max_concurrent_runs: 4

telemetry:
  enabled: false
