# In the project's folder: docker build -f deploy/Dockerfile -t REGISTRY/gpufrac .
# For a hub's image or a user's, add: --target onto --build-arg BASE=THAT_IMAGE
ARG BASE=python:3.12-slim

# With no compiler here, the gate is built for glibc 2.28, so that it loads in users' images.
FROM python:3.12-slim AS build
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheels /source

FROM $BASE AS onto
ARG ACCOUNT=1000
USER root
RUN --mount=from=build,source=/wheels,target=/wheels pip install --no-cache-dir /wheels/*.whl
USER $ACCOUNT

FROM python:3.12-slim
RUN --mount=from=build,source=/wheels,target=/wheels \
    pip install --no-cache-dir "$(echo /wheels/*.whl)[kubernetes]"
CMD ["gpufrac", "broker"]
