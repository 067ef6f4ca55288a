# The image of every node. From the repository's root: docker build -f infra/Dockerfile -t lmkiln:0.1.0 .
# DeepSpeed asks nvcc for its version and torch.compile needs a compiler, hence the devel image.
FROM nvidia/cuda:13.0.2-devel-ubuntu24.04

# KubeRay's probes call wget. Ubuntu keeps only the latest version of a package, so none is pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-dev python3-venv wget \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/lmkiln
ENV PATH=/opt/lmkiln/bin:$PATH RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

# torch goes first, because DeepSpeed's build looks for it. The constraints pin every version.
WORKDIR /src
COPY constraints.txt ./
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint constraints.txt torch
COPY . ./
RUN DS_BUILD_OPS=0 pip install --no-cache-dir --constraint constraints.txt .

USER 1000
ENV HOME=/home/ubuntu
WORKDIR /home/ubuntu
# Without this file, Ray asks cloud metadata addresses about the machine.
RUN echo '{}' > ray_bootstrap_config.yaml
ENTRYPOINT []
CMD ["lmkiln", "doctor"]
