# Two replicas on PostgreSQL, and a worker. It has not been run on a Docker engine.
#
#   export LEASEHOLD_ADMIN_TOKEN=$(openssl rand -hex 24) POSTGRES_PASSWORD=$(openssl rand -hex 24)
#   docker compose -f deploy/compose.yaml up --build
#
# The dashboard is then at http://127.0.0.1:7411, and through the other replica at port 7412.
name: leasehold

x-leasehold: &leasehold
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped

x-server: &server
  <<: *leasehold
  depends_on: [postgres]
  environment:
    LEASEHOLD_STORE: postgres://leasehold@postgres/leasehold
    LEASEHOLD_LISTEN: 0.0.0.0:7411
    LEASEHOLD_ADMIN_TOKEN: ${LEASEHOLD_ADMIN_TOKEN:?}
    PGPASSWORD: ${POSTGRES_PASSWORD:?}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: leasehold
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql/data"]

  server-a:
    <<: *server
    command: [server, --advertise, "http://server-a:7411"]
    ports: ["127.0.0.1:7411:7411"]

  server-b:
    <<: *server
    command: [server, --advertise, "http://server-b:7411"]
    ports: ["127.0.0.1:7412:7411"]

  worker:
    <<: *leasehold
    # The default folder has the host's name in it, which a new container changes. For more workers, copy
    # this service with a volume of its own.
    command: [worker, --dir, /var/lib/leasehold/worker, --drain-timeout, 24h]
    # Compose needs a limit. A task that outlasts the drain is handed back.
    stop_grace_period: 24h1m
    # Services stop in the reverse order, so the servers are still there to take the last results.
    depends_on: [server-a, server-b]
    environment:
      LEASEHOLD_SERVER: http://server-a:7411,http://server-b:7411
      # Beyond a trial, give workers a token of their own: leasehold token create workers --role worker
      LEASEHOLD_TOKEN: ${LEASEHOLD_ADMIN_TOKEN:?}
    volumes: ["worker:/var/lib/leasehold"]

volumes:
  postgres:
  worker:
