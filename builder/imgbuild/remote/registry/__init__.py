"""What imgbuild keeps in a registry: images, their reports, and the results of slow stages."""
