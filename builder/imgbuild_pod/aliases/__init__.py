"""Released names, and what they are today. `imgbuild_pod.aliases.finder` explains the rows."""

from imgbuild_pod.aliases import finder

MODULES = {
    "imgbuild_pod.attention": "imgbuild_pod.presets.nanochat.attention",
    "imgbuild_pod.cards": "imgbuild_pod.system.cards",
    "imgbuild_pod.cgroup": "imgbuild_pod.system.cgroup",
    "imgbuild_pod.counters": "imgbuild_pod.inductor.counters",
    "imgbuild_pod.defaults": "imgbuild_pod.system.defaults",
    "imgbuild_pod.flash_attn_checks": "imgbuild_pod.checks.flash_attn_checks",
    "imgbuild_pod.folding": "imgbuild_pod.inductor.folding",
    "imgbuild_pod.keys": "imgbuild_pod.inductor.keys",
    "imgbuild_pod.mounts": "imgbuild_pod.system.mounts",
    "imgbuild_pod.nanochat_chats": "imgbuild_pod.presets.nanochat.chats",
    "imgbuild_pod.nanochat_data": "imgbuild_pod.presets.nanochat.data",
    "imgbuild_pod.opening": "imgbuild_pod.system.opening",
    "imgbuild_pod.package_checks": "imgbuild_pod.checks.package_checks",
    "imgbuild_pod.probes": "imgbuild_pod.checks.probes",
    "imgbuild_pod.process": "imgbuild_pod.system.process",
    "imgbuild_pod.processor": "imgbuild_pod.system.processor",
    "imgbuild_pod.soak": "imgbuild_pod.checks.soak",
    "imgbuild_pod.stages": "imgbuild_pod.checks.stages",
    "imgbuild_pod.trial": "imgbuild_pod.checks.trial",
    "imgbuild_pod.uv_shim": "imgbuild_pod.system.uv_shim",
    "imgbuild_pod.volume.nanochat_home": "imgbuild_pod.presets.nanochat.home",
    "imgbuild_pod.warming": "imgbuild_pod.checks.warming",
}

NAMES = {
    "imgbuild_pod.checks.trial": {
        "COMPILED": "imgbuild_pod.checks.cache_files:COMPILED",
        "LOSS": "imgbuild_pod.aliases.retired:LOSS",
    },
    "imgbuild_pod.checks.warming": {"pack": "imgbuild_pod.checks.cache_files:pack"},
    "imgbuild_pod.startup.shells": {
        "container_environment": "imgbuild_pod.system.environment:container_environment",
    },
    "imgbuild_pod.volume.packs": {"write(shelf=)": "folder"},
}


def install() -> None:
    finder.install(MODULES, NAMES)
