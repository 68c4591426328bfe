# Every node of a cluster must run the same Python, to the patch version.
FROM python:3.11.4-slim-bookworm

# The autoscaler copies files with rsync, and Ray lists its processes with ps.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client procps rsync \
    && rm -rf /var/lib/apt/lists/*

# torch's wheels include CUDA 11.7 and NCCL. The host's NVIDIA runtime adds the driver.
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0

WORKDIR /opt/tkgdist
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY tkgdist tkgdist
COPY jobs jobs
RUN pip install --no-cache-dir --constraint requirements.lock .

# Patches Ray Jobs on Python 3.11, also where something other than tkgdist calls `ray start`.
ENV PYTHONPATH=/opt/tkgdist/tkgdist/cluster/startup

RUN useradd --create-home --uid 1000 tkgdist
USER tkgdist
WORKDIR /home/tkgdist
CMD ["tkgdist", "--help"]
