# Two replicas, on ports 8001 and 8002, that share what they are taught through PostgreSQL.
#   SOFTWOOD_API_KEY=… POSTGRES_PASSWORD=… docker compose up --build
x-replica: &replica
  build: .
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    postgres:
      condition: service_healthy
  environment:
    SOFTWOOD_STATE: postgresql://softwood@postgres/softwood
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
    SOFTWOOD_API_KEY: ${SOFTWOOD_API_KEY:?choose a key for the service}
  volumes:
    - ${MODELS:-./models}:/models:ro

services:
  replica-1:
    <<: *replica
    ports: ["127.0.0.1:8001:8000"]
  replica-2:
    <<: *replica
    ports: ["127.0.0.1:8002:8000"]
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: softwood
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
    healthcheck:
      # Over TCP, because the server that sets up a new database listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, softwood]
      interval: 2s
      retries: 30
    volumes:
      - examples:/var/lib/postgresql/data

volumes:
  examples:
