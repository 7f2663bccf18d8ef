"""Records the facts that findings rest on."""
