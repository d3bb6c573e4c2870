# For hosts whose own Python cannot run in the container: Debian's Python, with Linux builds of the
# host's compiled packages. Pure Python packages are still imported from the host's folders.
ARG BASE
FROM ${BASE}

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /usr/lib/minicluster

COPY requirements.txt authorities.pem /usr/lib/minicluster/
RUN cd /usr/lib/minicluster \
    && cat /etc/ssl/certs/ca-certificates.crt >> authorities.pem \
    && bin/pip install --no-cache-dir --cert authorities.pem --requirement requirements.txt

COPY host.pth /usr/lib/minicluster/
COPY scripts /usr/lib/minicluster/bin/
RUN cd /usr/lib/minicluster && mv host.pth lib/python3*/site-packages && chmod 755 bin/*
