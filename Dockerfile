# The embedding server. See docs/deployment.md.
FROM rust:1.100-trixie AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3-pip
WORKDIR /source
COPY . .
RUN ./dev install /opt/forevec

FROM debian:trixie-slim
# The certificates are for model downloads, and curl is for the health check.
RUN apt-get update \
  && apt-get install --yes --no-install-recommends ca-certificates curl \
  && rm -rf /var/lib/apt/lists/* \
  && useradd --uid 10001 --home-dir /models --create-home forevec
COPY --from=build /opt/forevec /opt/forevec
ENV PATH=/opt/forevec/bin:$PATH HF_HOME=/models/huggingface FOREVEC_CACHE=/models/cache
USER 10001
WORKDIR /models
VOLUME /models
EXPOSE 8080
# The first start downloads the model and quantizes its weights.
HEALTHCHECK --start-period=10m CMD ["curl", "--fail", "--silent", "http://127.0.0.1:8080/health"]
ENTRYPOINT ["forevec"]
CMD ["serve", "--host", "0.0.0.0"]
