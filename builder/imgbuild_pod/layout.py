"""Where things are in an image. All under /opt, since providers mount a volume over /workspace."""

PREFIX = "/opt/env"
WORKLOADS = "/opt/workloads"
MANIFEST = "/opt/imgbuild/manifest.json"
CACHES = "/opt/imgbuild/cache"

# What a stage's container leaves for the builder to collect.
REPORT = "/tmp/imgbuild-report.json"
CACHE_ARCHIVE = "/tmp/imgbuild-cache.tar"
