# One unprivileged container that holds a whole Slurm site. `logisched cluster up` builds it,
# adds the configuration and runs `minicluster boot`.
ARG BASE=debian:trixie-slim
FROM ${BASE}

# The last line of packages is what a Python mounted from the host links against.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        slurmctld slurmd slurm-client slurmdbd slurmrestd \
        slurm-wlm-jwt-plugin slurm-wlm-mysql-plugin munge mariadb-server \
        prometheus openssh-server openssh-client sudo tini procps tzdata ca-certificates \
        libbz2-1.0 libexpat1 libffi8 libgomp1 liblzma5 libreadline8 libsqlite3-0 libuuid1 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
    # Keys are made at start, so that no two clusters share one.
    && rm -f /etc/munge/munge.key /etc/ssh/ssh_host_* \
    # A Python that the host's root installed is mounted below this folder.
    && chmod 755 ~root

COPY minicluster /usr/sbin/minicluster
COPY mariadb.cnf /etc/mysql/mariadb.conf.d/90-minicluster.cnf
COPY slurmdbd.conf /etc/slurm/slurmdbd.conf
RUN chmod 755 /usr/sbin/minicluster \
    && ln -s /usr/sbin/minicluster /usr/bin/minicluster \
    && chmod 644 /etc/mysql/mariadb.conf.d/90-minicluster.cnf \
    && chown slurm: /etc/slurm/slurmdbd.conf \
    && chmod 600 /etc/slurm/slurmdbd.conf

ENTRYPOINT ["tini", "--"]
CMD ["sleep", "infinity"]
