name: train
channels:
  - conda-forge
dependencies:
  - _libgcc_mutex=0.1=main
  - "python >=3.8, <3.9"
  - pip
  - pip:
      - --no-build-isolation
      - deepspeed==0.3.10  # the cluster's
  - conda-forge::tqdm
variables:
  NCCL_DEBUG: INFO
prefix: /opt/conda/envs/train
