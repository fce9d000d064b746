# Trino runs on the JDK that is on PATH, so the package's own JDK is left out.
conda_packages --no-deps trino-server=434
