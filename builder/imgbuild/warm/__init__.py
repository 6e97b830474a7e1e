"""Running workloads so that they compile, and keeping what they compiled."""
