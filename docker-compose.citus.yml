# A Citus coordinator with two workers, on one machine, to try sharding on; see docs/operating.md.

x-node: &node
  image: citusdata/citus:14.0.0
  profiles: [citus]
  command: postgres -c shared_buffers=256MB -c max_wal_size=4GB -c default_toast_compression=lz4
    -c random_page_cost=1.1 -c max_locks_per_transaction=256 -c jit=off
    -c citus.enable_statistics_collection=off
  environment:
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose one in .env}
    POSTGRES_INITDB_ARGS: --encoding=UTF8 --locale=C
    TFARCHIVE_PASSWORD: ${TFARCHIVE_PASSWORD:?choose one in .env}
  healthcheck:
    test: [CMD, pg_isready, --host=127.0.0.1, --username=tfarchive]
    interval: 5s
    timeout: 5s
    retries: 12
  shm_size: 512mb
  stop_grace_period: 1m
  restart: unless-stopped

x-create-archive: &create-archive
  ./docker/create-archive.sql:/docker-entrypoint-initdb.d/002-create-archive.sql:ro
x-prepare-node: &prepare-node
  ./docker/citus-node.sql:/docker-entrypoint-initdb.d/003-citus-node.sql:ro

services:
  citus-coordinator:
    <<: *node
    ports:
      - 127.0.0.1:${TFARCHIVE_CITUS_PORT:-5433}:5432
    volumes: [citus-coordinator:/var/lib/postgresql, *create-archive, *prepare-node]

  citus-worker-1:
    <<: *node
    volumes: [citus-worker-1:/var/lib/postgresql, *create-archive, *prepare-node]

  citus-worker-2:
    <<: *node
    volumes: [citus-worker-2:/var/lib/postgresql, *create-archive, *prepare-node]

  # Introduces the nodes to one another, and ends.
  citus-setup:
    image: citusdata/citus:14.0.0
    profiles: [citus]
    command:
      - psql
      - --dbname=postgresql://postgres@citus-coordinator/tfarchive
      - --set=ON_ERROR_STOP=on
      - --command=SELECT citus_set_coordinator_host('citus-coordinator', 5432)
      - --command=SELECT citus_add_node('citus-worker-1', 5432)
      - --command=SELECT citus_add_node('citus-worker-2', 5432)
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose one in .env}
    healthcheck:
      disable: true
    depends_on:
      citus-coordinator: {condition: service_healthy}
      citus-worker-1: {condition: service_healthy}
      citus-worker-2: {condition: service_healthy}

volumes:
  citus-coordinator:
  citus-worker-1:
  citus-worker-2:
