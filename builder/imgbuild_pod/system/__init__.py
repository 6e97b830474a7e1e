"""The machine as a container sees it: mounts, cgroups, processes, the processor and the cards."""
