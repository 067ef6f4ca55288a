FROM python:3.11-slim
RUN pip install --no-cache-dir "mlflow[auth]==3.19.0" psycopg2-binary==2.9.13 boto3==1.45.11 \
    && useradd --create-home --uid 1000 mlflow
USER 1000
WORKDIR /home/mlflow
COPY auth.ini start.sh ./
