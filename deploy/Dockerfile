# From the project's root: docker build --file deploy/Dockerfile --tag vdiscope .

FROM rust:1.95-slim-bookworm AS rust

FROM python:3.11-bookworm AS build
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
WORKDIR /source
COPY . .
RUN python -m venv /opt/vdiscope \
    && /opt/vdiscope/bin/pip install --no-cache-dir --constraint requirements.lock ".[s3]"

FROM python:3.11-slim-bookworm
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --no-log-init --no-create-home --shell /usr/sbin/nologin vdiscope \
    && install -d -o vdiscope -m 0700 /data \
    && install -d -o vdiscope -m 0755 /provisioning
COPY --from=build /opt/vdiscope /opt/vdiscope
ENV PATH=/opt/vdiscope/bin:$PATH
USER 10001
VOLUME /data
EXPOSE 8086 8181
HEALTHCHECK --start-period=2m CMD ["vdiscope", "ready", "--data", "/data"]
ENTRYPOINT ["vdiscope"]
# This needs [tls], or allow_plaintext, in /data/vdiscope.toml.
CMD ["serve", "--data", "/data", "--listen", "0.0.0.0:8086", "--query-listen", "0.0.0.0:8181"]
