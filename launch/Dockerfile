# The worker image for GKE. From the root of the repository:
#     docker build --platform linux/amd64 --file launch/Dockerfile --tag IMAGE .
FROM python:3.12-slim

COPY launch/requirements.txt /opt/bert-jax/launch/
RUN pip install --no-cache-dir --no-deps --requirement /opt/bert-jax/launch/requirements.txt

COPY pyproject.toml README.md LICENSE /opt/bert-jax/
COPY launch /opt/bert-jax/launch
COPY configs /opt/bert-jax/configs
COPY bert_jax /opt/bert-jax/bert_jax
RUN pip install --no-cache-dir --no-deps /opt/bert-jax

ENV PYTHONUNBUFFERED=1
CMD ["bert-jax", "--help"]
