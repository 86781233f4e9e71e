# A shared archive for a team. Copy .env.example to .env and fill it in; see docs/operating.md.
name: tfarchive
include: [docker-compose.citus.yml]

x-tfarchive: &tfarchive
  build: .
  environment: &database
    TFARCHIVE_DB: postgresql://tfarchive@db/tfarchive
    PGPASSWORD: ${TFARCHIVE_PASSWORD:?choose one in .env}
  user: ${TFARCHIVE_USER:-1000:1000}
  volumes:
    - type: bind
      source: ${TFARCHIVE_LOGS:-./examples/runs}
      target: /logs
      read_only: true
  depends_on:
    db:
      condition: service_healthy

services:
  db:
    image: postgres:17
    command: postgres -c shared_buffers=512MB -c max_wal_size=4GB -c default_toast_compression=lz4
      -c random_page_cost=1.1 -c max_locks_per_transaction=256
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose one in .env}
      POSTGRES_INITDB_ARGS: --encoding=UTF8 --locale=C
      TFARCHIVE_PASSWORD: ${TFARCHIVE_PASSWORD:?choose one in .env}
    ports:
      - 127.0.0.1:${TFARCHIVE_DB_PORT:-5432}:5432
    volumes:
      - data:/var/lib/postgresql/data
      - ./docker/create-archive.sql:/docker-entrypoint-initdb.d/create-archive.sql:ro
    healthcheck:
      # Over TCP, because during its first set-up the server answers on its socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=tfarchive]
      interval: 5s
      timeout: 5s
      retries: 12
    shm_size: 512mb
    stop_grace_period: 1m
    restart: unless-stopped

  # The archive in a browser; see docs/pages.md.
  web:
    <<: *tfarchive
    command: [serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *database
      TFARCHIVE_TOKEN: ${TFARCHIVE_TOKEN:?choose one in .env}
    ports:
      - 127.0.0.1:${TFARCHIVE_WEB_PORT:-8000}:8000
    volumes: []
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as http; http.urlopen("http://127.0.0.1:8000/health")
      interval: 30s
      timeout: 10s
    init: true
    restart: unless-stopped

  # Keeps ingesting what appears in the log folder.
  watch:
    <<: *tfarchive
    command: [ingest, --watch, /logs]
    profiles: [watch]
    init: true
    restart: unless-stopped

  # For single commands: docker compose run --rm tfarchive runs
  tfarchive:
    <<: *tfarchive
    profiles: [cli]

volumes:
  data:
