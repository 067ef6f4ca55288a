# MLflow with PostgreSQL, and S3-compatible storage for its artifacts and for lmkiln's store.
# It does not start until a .env beside it has the four secrets; docs/cluster.md shows how to make one.
name: lmkiln

x-keys: &keys
  AWS_ACCESS_KEY_ID: lmkiln
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set it in .env}

services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 5s
      retries: 30

  storage:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 port checks keys, so the master, the volumes and the filer stay on the container's loopback.
    entrypoint: [weed]
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -volume.max=0
      - -master.volumeSizeLimitMB=1024
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    environment: *keys
    ports: ["${LISTEN:-127.0.0.1}:8333:8333"]
    volumes: [storage:/data]

  mlflow:
    build: .
    restart: unless-stopped
    command: [sh, start.sh]
    environment:
      <<: *keys
      AWS_ENDPOINT_URL: http://storage:8333
      AWS_DEFAULT_REGION: us-east-1
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_PASSWORD:?set it in .env}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?set it in .env}
      # Needed where clients reach it by a host name. Unset, MLflow takes localhost and private addresses.
      MLFLOW_SERVER_ALLOWED_HOSTS:
    ports: ["${LISTEN:-127.0.0.1}:5000:5000"]
    depends_on:
      database: {condition: service_healthy}
      storage: {condition: service_started}

volumes:
  database:
  storage:
