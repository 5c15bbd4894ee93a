"""An Airflow 3 DAG: publish the night, then fail if its verdict does.

The job's exit status cannot carry the verdict: YARN retries a failed application, and on Kubernetes
spark-submit reports success whatever the driver did. So the gate is its own task. It runs only
after a job that succeeded, since otherwise it might show an earlier attempt's verdict.

To run one night by hand, trigger the DAG with {"night": "2027-01-02"}.
"""

import os
from datetime import datetime, timedelta, timezone

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG
from airflow.timetables.trigger import CronTriggerTimetable

HOME = os.environ.get("IRSPARK_HOME", "/opt/irspark")
# By default the day before the run's own, whose data is complete. A manual run may have no date.
NIGHT = {
    "NIGHT": "{{ dag_run.conf.get('night') or "
    "macros.ds_add((dag_run.logical_date or dag_run.run_after) | ds, -1) }}"
}

with DAG(
    "irspark_nightly",
    # Under create_cron_data_intervals, a plain cron string would date each run a day earlier.
    schedule=CronTriggerTimetable("30 2 * * *", timezone="UTC"),
    start_date=datetime(2027, 1, 1, tzinfo=timezone.utc),
    catchup=False,
    max_active_runs=1,  # each night is compared with the one before
    default_args={"cwd": HOME, "env": NIGHT, "append_env": True},
) as dag:
    publish = BashOperator(
        task_id="publish",
        bash_command="scripts/submit --master yarn --deploy-mode cluster --files conf/nightly.toml "
        'nightly --config nightly.toml --date "$NIGHT"',
        retries=2,  # a retry is always safe
        retry_delay=timedelta(minutes=20),
    )
    gate = BashOperator(
        task_id="gate",
        bash_command="scripts/submit --master 'local[1]' gate --config conf/nightly.toml "
        '--date "$NIGHT"',
    )
    publish >> gate
