"""Process-wide services: downloads, file reading and atomic writes, resource ownership and shutdown."""
