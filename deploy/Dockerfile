# From the repository's root: docker build -f deploy/Dockerfile -t waypost .
FROM python:3.12-slim

ARG EXTRAS=server,postgres,temporal,azure,s3,anthropic,google,mcp
COPY pyproject.toml README.md LICENSE /build/
COPY src /build/src
RUN pip install --no-cache-dir "/build[${EXTRAS}]" && rm -r /build \
    && useradd --create-home --uid 10001 waypost

# Your workflow files and the module with your Registry go here.
COPY examples /app
WORKDIR /app
ENV WAYPOST_APP=app.py:app PYTHONUNBUFFERED=1
USER 10001
EXPOSE 8000

# No shell stands between, so SIGTERM reaches Waypost and it drains.
ENTRYPOINT ["waypost"]
CMD ["serve", ".", "--host", "0.0.0.0"]
