ARG BASE=example/cuda:12.4
FROM ${BASE} AS build
ARG DEEPSPEED=0.3.10
RUN --mount=type=cache,target=/root/.cache apt-get install -y git && \
    # the cluster's
    DS_BUILD_OPS=0 python3 -m pip install --no-cache-dir -i https://example.com/simple \
        "deepspeed==${DEEPSPEED}" 'tqdm>=4' > /dev/null 2>&1
FROM build
CMD ["python", "train.py"]
