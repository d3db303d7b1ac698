FROM python:3.11-slim AS build
COPY . /source
# pip compiles the bytecode here, which saves each process over a second at every start.
RUN python -m venv /opt/podyard && /opt/podyard/bin/pip install --no-cache-dir /source

FROM python:3.11-slim AS base
ENV PATH=/opt/podyard/bin:$PATH PODYARD_STATE_DIR=/tmp/podyard
USER 65532:65532
ENTRYPOINT ["podyard"]

FROM build AS build-dashboard
RUN /opt/podyard/bin/pip install --no-cache-dir '/source[dashboard]'

FROM base AS dashboard
COPY --from=build-dashboard /opt/podyard /opt/podyard

FROM build AS build-sandbox
RUN /opt/podyard/bin/pip install --no-cache-dir '/source[sandbox]' \
 && XDG_CACHE_HOME=/opt/podyard/cache /opt/podyard/bin/python -c \
    'from podyard.sandbox import programs; programs.fetch()' \
 && ln -s /opt/podyard/cache/podyard/programs-*/bin/kubectl /opt/podyard/bin/

FROM base AS sandbox
COPY --from=build-sandbox /opt/podyard /opt/podyard
ENV XDG_CACHE_HOME=/opt/podyard/cache KUBECONFIG=/etc/podyard/credentials/kubeconfig

# Last, so that it is what a plain `docker build` makes.
FROM base AS podyard
COPY --from=build /opt/podyard /opt/podyard
# The usual default is loopback, which nothing outside a container can reach.
ENV PODYARD_LISTEN=:9470
EXPOSE 9470
CMD ["run"]
