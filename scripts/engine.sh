# Sourced by the other scripts.

# Uses the Docker engine that is there, or else starts the private one. Fails if neither can be had.
find_engine() {
    if docker info >/dev/null 2>&1 && docker buildx version >/dev/null 2>&1; then
        return
    fi
    local settings
    settings=$(scripts/dev-engine) || return
    eval "$settings"
    private_engine=yes
}
