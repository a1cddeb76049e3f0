import setuptools

TRAIN = ["deepspeed==0.3.10"]
setuptools.setup(name="ours", install_requires=["tqdm"], extras_require={"train": TRAIN})
