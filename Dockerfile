# The model runs elsewhere (see compose.yaml), so the image leaves out the embedded engine and needs no compiler.
FROM python:3.14-slim

ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
WORKDIR /src
COPY pyproject.toml ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > all.txt \
    && grep -v '^llama-cpp-python' all.txt > requirements.txt \
    && pip install -r requirements.txt
COPY . .
RUN pip install --no-deps . \
    && useradd --create-home lab \
    && install -d -o lab /home/lab/.cache

USER lab
WORKDIR /home/lab
EXPOSE 8080
ENTRYPOINT ["hailo-lab"]
CMD ["app", "--host", "0.0.0.0", "--port", "8080", "--no-browser"]
