"""The `tkgdist` command. Imports here stay light, so that `--help` is quick."""
