#!/bin/sh
# Makes the two buckets, then serves MLflow to those who have a password.
set -eu

python - <<'PYTHON'
import boto3
from botocore.config import Config

storage = boto3.client("s3", config=Config(retries={"mode": "standard", "max_attempts": 12}))  # it is starting too
for name in {"mlflow", "lmkiln"} - {bucket["Name"] for bucket in storage.list_buckets()["Buckets"]}:
    storage.create_bucket(Bucket=name)
PYTHON

export MLFLOW_AUTH_CONFIG_PATH="$PWD/auth.ini" MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=''
export MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
exec mlflow server --app-name basic-auth --host 0.0.0.0 --port 5000 --workers 1 \
    --backend-store-uri postgresql+psycopg2://mlflow@database/mlflow --artifacts-destination s3://mlflow
