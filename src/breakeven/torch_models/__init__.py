"""What measuring a torch module and tracing one have in common."""
