"""When a pod starts: shells get the environment, sshd starts, and a greeting is made."""
