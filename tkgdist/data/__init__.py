"""Loading graphs from files and tables. No submodule is imported here, to keep start-up fast."""
