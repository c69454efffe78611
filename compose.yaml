# Two replicas, on ports 8001 and 8002, that share what they are taught through PostgreSQL.
#   SOFTWOOD_API_KEY=… POSTGRES_PASSWORD=… docker compose up --build
# To retrain MODELS/MODEL on DATA and its lessons every six hours, as the folders' owner, add:
#   MODEL=tickets DATA=tickets.csv OWNER=$(id -u):$(id -g) COMPOSE_PROFILES=retrain
x-replica: &replica
  build: .
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  # A request may take --max-transfer-seconds to finish, which is 120.
  stop_grace_period: 135s
  depends_on:
    postgres:
      condition: service_healthy
  environment:
    SOFTWOOD_STATE: postgresql://softwood@postgres/softwood
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
    SOFTWOOD_API_KEY: ${SOFTWOOD_API_KEY:?choose a key for the service}
    # Set it to a number of days, for feedback by id, review and drift.
    SOFTWOOD_LOG_PREDICTIONS:
  volumes:
    - ${MODELS:-./models}:/models:ro

services:
  replica-1:
    <<: *replica
    ports: ["127.0.0.1:8001:8000"]
  replica-2:
    <<: *replica
    ports: ["127.0.0.1:8002:8000"]
  retrain:
    profiles: [retrain]
    build:
      context: .
      args: {EXTRAS: train}
    command:
      - retrain
      - /models/${MODEL:-penguins}
      - /data/${DATA:-models/penguins.csv}
      - --from=http://replica-1:8000
      - --every=${RETRAIN_EVERY:-6h}
    user: ${OWNER:-65532:65532}
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    healthcheck: {disable: true}
    depends_on:
      replica-1:
        condition: service_healthy
    environment:
      SOFTWOOD_API_KEY: ${SOFTWOOD_API_KEY:?choose a key for the service}
    tmpfs: ["/state:mode=1777"]
    volumes:
      - ${MODELS:-./models}:/models
      - ./${DATA:-models/penguins.csv}:/data/${DATA:-models/penguins.csv}:ro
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
