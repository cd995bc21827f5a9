# The digest names an index with both linux/amd64 and linux/arm64.
FROM python:3.13.16-slim-trixie@sha256:70729b46c69b4f1e97c4822c1af3df53a1476cf5ddc6c087c0c10bc3a5678c2f AS base
ENV PATH=/opt/ophooks/bin:$PATH

FROM base AS build
WORKDIR /src
COPY requirements-image.txt ./
RUN python -m venv /opt/ophooks \
    && pip install --no-cache-dir --only-binary :all: --no-deps \
        --require-hashes --requirement requirements-image.txt \
    && pip check
COPY pyproject.toml README.md ./
COPY schemas schemas
COPY hooks hooks
# The pinned setuptools builds the package, so nothing is downloaded without a hash.
RUN pip install --no-cache-dir --no-deps --no-index --no-build-isolation . \
    && pip uninstall --yes setuptools

FROM base
COPY --from=build /opt/ophooks /opt/ophooks
# Python runs one thread at a time, so a malloc arena for each thread only takes memory.
ENV MALLOC_ARENA_MAX=1
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["ophooks"]
CMD ["serve", "--bind", "0.0.0.0:8080"]
