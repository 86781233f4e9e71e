FROM python:3.12-slim AS build
WORKDIR /source
COPY . .
# Optional features, such as --build-arg EXTRAS=s3,gcs
ARG EXTRAS=""
RUN python -m venv /opt/tfarchive \
    && /opt/tfarchive/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"

FROM python:3.12-slim
COPY --from=build /opt/tfarchive /opt/tfarchive
# A private server would vanish with the container, so the image insists on TFARCHIVE_DB.
ENV PATH=/opt/tfarchive/bin:$PATH TFARCHIVE_REQUIRE_DB=1 PYTHONUNBUFFERED=1
RUN useradd --uid 1000 --create-home tfarchive
USER 1000
ENTRYPOINT ["tfarchive"]
CMD ["--help"]
