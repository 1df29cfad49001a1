services:
  lab:
    build: .
    init: true
    depends_on:
      ollama:
        condition: service_healthy
    environment:
      HAILO_LAB_MODEL: ${HAILO_LAB_MODEL:-ollama:smollm2:1.7b}
      HAILO_LAB_BASE_URL: http://ollama:11434
      # When this is empty, the app makes a password and prints it.
      HAILO_LAB_PASSWORD: ${HAILO_LAB_PASSWORD:-}
    ports:
      - 127.0.0.1:8080:8080
    volumes:
      - cache:/home/lab/.cache

  # Ollama has no login, so its port is not published.
  ollama:
    image: ollama/ollama
    healthcheck:
      test: [CMD, ollama, list]
      interval: 5s
      retries: 12
    volumes:
      - models:/root/.ollama

volumes:
  cache:
  models:
