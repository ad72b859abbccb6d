# The deploy half: no torch. From the repository root:
#
#   docker build -f deploy/Dockerfile -t believer .
#   docker build -f deploy/Dockerfile -t believer:cuda --build-arg EXTRAS=redis,cuda .
FROM python:3.14-slim AS build
ARG EXTRAS=redis
WORKDIR /source
COPY pyproject.toml README.md ./
COPY believer believer
COPY models models
RUN python -m venv /opt/believer && /opt/believer/bin/pip install --no-cache-dir ".[${EXTRAS}]"

FROM python:3.14-slim
COPY --from=build /opt/believer /opt/believer
ENV PATH=/opt/believer/bin:$PATH
USER 65532:65532
EXPOSE 50051
# This address needs TLS and client authentication, or --insecure: the server refuses otherwise.
ENTRYPOINT ["believer", "serve", "--address", "0.0.0.0:50051"]
CMD ["sphinx"]
