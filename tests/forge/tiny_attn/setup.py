"""A CUDA extension that is laid out as flash-attn is, and compiles in seconds."""

from glob import glob
from os.path import abspath

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

EVERY_ARCH = ["-gencode", "arch=compute_80,code=sm_80", "-gencode", "arch=compute_90,code=sm_90"]

setup(
    name="flash_attn",
    version="2.8.3",
    packages=["flash_attn", "hopper"],
    ext_modules=[
        CUDAExtension(
            "flash_attn_2_cuda",
            ["csrc/flash_api.cpp", *glob("csrc/src/*.cu")],
            extra_compile_args={"cxx": ["-O0"], "nvcc": [*EVERY_ARCH, "--threads", "4"]},
            include_dirs=[abspath("csrc/src")],
        )
    ],
    cmdclass={"build_ext": BuildExtension},
)
